// What opens and closes: the corner's or the dock's panel, and the sidebar, which covers a narrow chat.

import { BrowserStorage } from "./storage.js";

const NARROW_PIXELS = 720;

// It says nothing about a person, so it can be read before anybody is known.
const openPanels = new BrowserStorage("sessionStorage", "conversation-kit-open:");

export class Panel {
  #view;
  #name;
  #element;
  #launcher;
  #isNarrow;
  #onOpen;

  constructor(view, name, onOpen) {
    this.#view = view;
    // A page has one dock, which stays open also where the next page's is about something else.
    this.#name = view.root.host.matches('[mode="dock"]') ? "dock" : name;
    this.#element = view.find(".panel");
    this.#launcher = view.find(".launcher");
    this.#onOpen = onOpen;
    view.on({
      "toggle-panel": () => (this.isOpen ? this.close() : this.open({ byLauncher: true })),
      "toggle-sidebar": () => this.#toggleSidebar(),
    });
    this.#element.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || event.isComposing || event.target.closest("dialog")) return;
      if (this.#isCovered) this.#toggleSidebar();
      else if (this.#launcher) this.close();
    });
    if (this.#launcher) this.#stayOpenAcrossPages();
    new ResizeObserver(() => this.#fit()).observe(this.#element);
    this.#fit();
  }

  get isOpen() {
    return !this.#element.hidden;
  }

  open({ byLauncher = false } = {}) {
    if (this.#launcher) this.#show(true);
    this.#onOpen(byLauncher);
    this.uncover();
    this.#view.focusComposer();
  }

  close() {
    if (!this.#launcher || !this.isOpen) return;
    const hadFocus = this.#view.root.activeElement;
    this.#show(false);
    if (hadFocus) this.#launcher.focus();
  }

  /** Get the sidebar out of the way, if it is in it. */
  uncover() {
    if (this.#isCovered) this.#showSidebar(false);
  }

  #stayOpenAcrossPages() {
    const restore = () => this.#show(Boolean(openPanels.get(this.#name)));
    restore();
    this.#view.around(window, "pageshow", ({ persisted }) => {
      if (!persisted) return;
      restore();
      if (this.isOpen) this.#onOpen();
    });
    // On a phone the panel would hide the page that a link in it leads to.
    this.#view.find(".messages").addEventListener("click", ({ target }) => {
      const isFullScreen = this.#element.offsetWidth >= document.documentElement.clientWidth;
      if (isFullScreen && target.closest("a[href]:not([target], [download], [href^='#'])"))
        this.close();
    });
  }

  #show(isOpen) {
    this.#element.hidden = !isOpen;
    this.#view.root.host.toggleAttribute("open", isOpen);
    this.#launcher.ariaExpanded = isOpen;
    openPanels.set(this.#name, isOpen || null);
  }

  get #isCovered() {
    return this.#isNarrow && this.#element.hasAttribute("data-sidebar");
  }

  #fit() {
    const isNarrow = this.#element.clientWidth < NARROW_PIXELS;
    if (isNarrow === this.#isNarrow) return;
    this.#isNarrow = isNarrow;
    this.#element.toggleAttribute("data-narrow", isNarrow);
    this.#showSidebar(!isNarrow);
  }

  #showSidebar(isOpen) {
    this.#element.toggleAttribute("data-sidebar", isOpen);
    this.#view.find('[aria-controls="sidebar"]').ariaExpanded = isOpen;
    this.#view.find(".conversation").inert = this.#isCovered;
  }

  #toggleSidebar() {
    this.#showSidebar(!this.#element.hasAttribute("data-sidebar"));
    this.#view.find(this.#isCovered ? ".sidebar button" : '[aria-controls="sidebar"]').focus();
  }
}
