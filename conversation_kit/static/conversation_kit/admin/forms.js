// What staff type into a tool's form waits in this tab's storage for as long as its call does.

import { BrowserStorage } from "../storage.js";
import { restoreTyped, typedIn } from "../typed.js";

const region = document.querySelector('[data-live="approvals"]');

if (region) {
  const storage = new BrowserStorage(
    "sessionStorage",
    `conversation-kit-form:${region.dataset.draft}:`,
  );

  const restore = () => {
    const cards = [...region.querySelectorAll("[data-call]")];
    for (const key of storage.keys()) {
      const card = cards.find(({ dataset }) => dataset.call === key);
      const form = card?.shadowRoot.querySelector(".ck-fields")?.form;
      if (form) restoreTyped(form, storage.get(key));
      if (!card) storage.set(key, null);
    }
  };

  region.addEventListener("input", (event) => {
    const [{ form, name }] = event.composedPath();
    const key = event.target.dataset.call;
    if (key) storage.set(key, { ...storage.get(key), ...typedIn(form, name) });
  });
  new MutationObserver(restore).observe(region, { childList: true });
  restore();
}
