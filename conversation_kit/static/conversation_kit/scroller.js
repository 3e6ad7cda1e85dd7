// Follows a growing answer, until the reader scrolls up or selects something.

const NEAR_PIXELS = 24;

export class Scroller {
  #view;
  #element;
  #following = true;
  #lastTop = 0;

  constructor(view) {
    this.#view = view;
    this.#element = view.find(".scroller");
    this.#element.addEventListener("scroll", () => this.#scrolled());
    // Unfolding something is reading it, and it must not slide away.
    this.#element.addEventListener("click", ({ target }) => {
      if (target.closest("summary")) this.#following = false;
    });
    const observer = new ResizeObserver(() => this.#resized());
    observer.observe(this.#element);
    observer.observe(this.#element.firstElementChild);
    view.on({ latest: () => this.follow() });
  }

  follow() {
    this.#following = true;
    this.#element.scrollTop = this.#element.scrollHeight;
    this.#lastTop = this.#element.scrollTop;
  }

  reveal(element) {
    const [inner, outer] = [element, this.#element].map((e) => e.getBoundingClientRect());
    this.#following = false;
    // Not scrollIntoView(), which would scroll the host's page too.
    this.#element.scrollTop += inner.top - outer.top - outer.height / 3;
  }

  /** Redraw what is below the reader. */
  keepingTop(change) {
    const top = this.#element.scrollTop;
    change();
    if (this.#following) this.follow();
    else this.#element.scrollTop = top;
  }

  /** Add above the reader. */
  keepingBottom(change) {
    const below = this.#element.scrollHeight - this.#element.scrollTop;
    change();
    this.#element.scrollTop = this.#element.scrollHeight - below;
  }

  get #atEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#element;
    return scrollHeight - scrollTop - clientHeight < NEAR_PIXELS;
  }

  get #selecting() {
    const selection = this.#view.root.getSelection?.() ?? getSelection();
    return selection.type === "Range" && this.#element.contains(selection.anchorNode);
  }

  #scrolled() {
    const top = this.#element.scrollTop;
    this.#following = this.#atEnd || (this.#following && top >= this.#lastTop);
    this.#lastTop = top;
    this.#showButton();
  }

  #resized() {
    if (this.#selecting) this.#following = false;
    else if (this.#following || this.#atEnd) this.follow();
    this.#showButton();
  }

  #showButton() {
    this.#view.find(".latest").hidden = this.#following || this.#atEnd;
  }
}
