// What staff type about a call waits in this tab's storage for as long as the call does.

import { BrowserStorage } from "../storage.js";
import { restoreTyped, typedIn } from "../typed.js";

const region = document.querySelector('[data-live="approvals"]');

if (region) {
  const storage = new BrowserStorage(
    "sessionStorage",
    `conversation-kit-form:${region.dataset.draft}:`,
  );

  const restore = () => {
    const holders = [...region.querySelectorAll("[data-typed]")];
    for (const key of storage.keys()) {
      const holder = holders.find(({ dataset }) => dataset.typed === key);
      const form = holder?.shadowRoot
        ? holder.shadowRoot.querySelector(".ck-fields")?.form
        : holder;
      if (form) restoreTyped(form, storage.get(key));
      // Nobody may approve other arguments without seeing them.
      holder?.querySelector("details")?.setAttribute("open", "");
      if (!holder) storage.set(key, null);
    }
  };

  region.addEventListener("input", (event) => {
    const [{ form, name }] = event.composedPath();
    const key = event.target.closest("[data-typed]")?.dataset.typed;
    if (key) storage.set(key, { ...storage.get(key), ...typedIn(form, name) });
  });
  new MutationObserver(restore).observe(region, { childList: true });
  restore();
}
