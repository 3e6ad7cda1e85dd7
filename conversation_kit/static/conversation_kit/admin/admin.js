// A thread's page opens at the entry that the link came for, unless the reader asked for a place.
addEventListener("load", () => {
  const isFirstVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  const entry = document.querySelector(".ck-sought");
  if (entry && isFirstVisit && !location.hash) {
    (entry.querySelector("mark") ?? entry).scrollIntoView({ block: "center" });
  }
});
