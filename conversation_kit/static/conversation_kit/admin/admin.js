// A thread's page opens at the entry that the link came for, unless the reader asked for a place.
addEventListener("load", () => {
  const isFirstVisit = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  const entry = document.querySelector(".ck-sought");
  if (entry && isFirstVisit && !location.hash) {
    (entry.querySelector("mark") ?? entry).scrollIntoView({ block: "center" });
  }
});

// A reply waits in this tab's storage until the server says that it has it, so it outlasts the
// page's other forms, a reload, a lost connection and signing in again.
addEventListener("DOMContentLoaded", () => {
  const reply = document.querySelector("textarea[data-draft]");
  if (!reply) return;
  const key = `conversation-kit-reply:${reply.dataset.draft}`;
  const id = reply.form.elements.post_id;
  const keep = (sentAs) =>
    sessionStorage.setItem(key, JSON.stringify({ text: reply.value, sentAs }));

  const draft = JSON.parse(sessionStorage.getItem(key)) ?? { text: "" };
  if (draft.sentAs === new URLSearchParams(location.search).get("sent")) {
    sessionStorage.removeItem(key);
  } else {
    reply.value ||= draft.text;
    id.value = draft.sentAs ?? id.value; // It may have arrived, and must not arrive twice.
  }
  reply.addEventListener("input", () => keep());
  reply.form.addEventListener("submit", () => keep(id.value));
  reply.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) reply.form.requestSubmit();
  });
  addEventListener("load", () => {
    if (location.hash !== "#reply") return;
    reply.focus({ preventScroll: true });
    reply.form.scrollIntoView({ block: "end" });
  });
});

// A list that is too wide for its place stacks each row's cells, under their columns' names.
addEventListener("DOMContentLoaded", () => {
  const list = document.querySelector("#changelist-form");
  if (!list) return;

  function fit() {
    const table = list.querySelector("#result_list");
    if (!table) return;
    list.classList.remove("ck-stacked");
    list.classList.toggle("ck-stacked", table.offsetWidth > table.parentElement.clientWidth + 1);
    const names = [...table.tHead.rows[0].cells].map((cell) => cell.querySelector(".text"));
    for (const cell of table.querySelectorAll("tbody td")) {
      cell.dataset.column = names[cell.cellIndex]?.textContent.trim() ?? "";
    }
  }

  new ResizeObserver(() => requestAnimationFrame(fit)).observe(list);
  new MutationObserver(fit).observe(list, { childList: true, subtree: true });
});
