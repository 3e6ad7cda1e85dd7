// A thread's page opens at the entry that the link came for, unless the reader asked for a place.
addEventListener("load", () => {
  const isFirstVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  const entry = document.querySelector(".ck-sought");
  if (entry && isFirstVisit && !location.hash) {
    (entry.querySelector("mark") ?? entry).scrollIntoView({ block: "center" });
  }
});

// The page's other forms reload it, so a reply that is being typed waits in this tab's storage.
addEventListener("DOMContentLoaded", () => {
  const reply = document.querySelector("textarea[data-draft]");
  if (!reply) return;
  const key = `conversation-kit-reply:${reply.dataset.draft}`;
  reply.value ||= sessionStorage.getItem(key) ?? "";
  sessionStorage.removeItem(key);
  addEventListener("submit", ({ target }) => {
    const isStaying = target !== reply.form && target.closest(".ck-thread");
    if (isStaying && reply.value) sessionStorage.setItem(key, reply.value);
  });
  reply.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) reply.form.requestSubmit();
  });
  if (location.hash === "#reply") addEventListener("load", () => reply.focus());
});
