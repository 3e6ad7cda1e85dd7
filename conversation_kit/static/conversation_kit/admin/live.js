// Keeps a page current: it fetches itself, and changes the children of its `data-live` regions.
// A child whose HTML is as it was stays untouched, with whatever was typed or unfolded in it.
addEventListener("DOMContentLoaded", () => {
  const page = document.querySelector("[data-poll-seconds]");
  if (!page) return;
  const TIMEOUT_MS = 15_000;
  const TOKEN = "[name=csrfmiddlewaretoken]";
  const regionsOf = (root) => [...root.querySelectorAll("[data-live]")];
  // A CSRF token is masked differently each time.
  const sourceOf = (element) => element.outerHTML.replace(/csrfmiddlewaretoken" value="\w+/g, "");
  const children = regionsOf(document).flatMap((region) => [...region.children]);
  const sources = new WeakMap(children.map((child) => [child, sourceOf(child)]));
  let { version } = page.dataset;

  function update(region, fresh) {
    const stale = new Set(region.children);
    let previous = null;
    for (const child of [...fresh.children]) {
      const source = sourceOf(child);
      const same = [...stale].find((old) => sources.get(old) === source);
      if (same) stale.delete(same);
      else if (previous) previous.after(child);
      else region.prepend(child);
      previous = same ?? child;
      sources.set(previous, source);
    }
    for (const old of stale) old.remove();
  }

  async function refresh() {
    const response = await fetch(page.dataset.url || location.href, {
      headers: { "X-Page-Version": version },
      redirect: "error",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    if (!response.ok) throw new Error(response.statusText);
    if (response.status === 204) return;
    const fresh = Document.parseHTMLUnsafe(await response.text()); // DOMParser drops shadow roots.
    version = fresh.querySelector("[data-version]").dataset.version;
    const token = fresh.querySelector(TOKEN)?.value; // Signing in again makes the old one void.
    const cards = [...page.querySelectorAll(".ck-card")].map((card) => card.shadowRoot ?? card);
    for (const root of token ? [document, ...cards] : []) {
      for (const field of root.querySelectorAll(TOKEN)) field.value = token;
    }
    const typing = document.activeElement.closest("textarea");
    const top = typing?.getBoundingClientRect().top;
    for (const region of regionsOf(fresh)) {
      update(document.querySelector(`[data-live="${region.dataset.live}"]`), region);
    }
    if (typing) scrollBy(0, typing.getBoundingClientRect().top - top);
  }

  async function poll() {
    if (document.hidden) version = "";
    else {
      const isStale = await refresh().catch(() => true);
      document.querySelector(".ck-stale").hidden = !isStale;
      if (isStale) version = "";
    }
    setTimeout(poll, page.dataset.pollSeconds * 1000);
  }

  setTimeout(poll, page.dataset.pollSeconds * 1000);
});
