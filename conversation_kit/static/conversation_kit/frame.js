// What opens and closes: the corner widget's panel, and the sidebar, which covers a narrow chat.

const NARROW_PIXELS = 720;

export class Frame {
  #view;
  #panel;
  #narrow;
  #opened;

  /** `opened` is called whenever the panel comes into view. */
  constructor(view, opened) {
    this.#view = view;
    this.#panel = view.find(".panel");
    this.#opened = opened;
    view.on({
      "toggle-panel": () => this.#togglePanel(),
      "toggle-sidebar": () => this.#toggleSidebar(),
    });
    this.#panel.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || event.isComposing || event.target.closest("dialog")) return;
      if (this.#covered) this.#toggleSidebar();
      else if (view.find(".launcher")) this.#togglePanel();
    });
    new ResizeObserver(() => this.#fit()).observe(this.#panel);
    this.#fit();
    if (!this.#panel.hidden) queueMicrotask(opened);
  }

  /** Get the sidebar out of the way, if it is in it. */
  uncover() {
    if (this.#covered) this.#showSidebar(false);
  }

  get #covered() {
    return this.#narrow && this.#panel.hasAttribute("data-sidebar");
  }

  #fit() {
    const narrow = this.#panel.clientWidth < NARROW_PIXELS;
    if (narrow === this.#narrow) return;
    this.#narrow = narrow;
    this.#panel.toggleAttribute("data-narrow", narrow);
    this.#showSidebar(!narrow);
  }

  #showSidebar(open) {
    this.#panel.toggleAttribute("data-sidebar", open);
    this.#view.find('[aria-controls="sidebar"]').ariaExpanded = open;
    this.#view.find(".conversation").inert = this.#covered;
  }

  #toggleSidebar() {
    this.#showSidebar(!this.#panel.hasAttribute("data-sidebar"));
    this.#view.find(this.#covered ? ".sidebar button" : '[aria-controls="sidebar"]').focus();
  }

  #togglePanel() {
    const launcher = this.#view.find(".launcher");
    const open = this.#panel.hidden;
    this.#panel.hidden = !open;
    launcher.ariaExpanded = open;
    if (open) this.#opened();
    else launcher.focus();
  }
}
