// What every part of the chat shares: its markup, its words, and ways to tell the user something.

export class View {
  #actions = new Map();

  constructor(root) {
    this.root = root;
    root.addEventListener("click", (event) => {
      const button = event.target.closest("[data-action]");
      const action = this.#actions.get(button?.dataset.action);
      if (action) this.attempt(() => action(button));
    });
    this.on({ dismiss: (button) => button.closest("dialog").close() });
  }

  /** Say what the buttons with these `data-action` names do. */
  on(actions) {
    for (const entry of Object.entries(actions)) this.#actions.set(...entry);
  }

  async attempt(action) {
    try {
      await action();
    } catch (error) {
      if (!error.code) reportError(error);
      this.complain(error);
    }
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  /** Copy a template. One that names the tool wins over the general one. */
  make(name, tool) {
    const named = [...this.root.querySelectorAll(`template[data-name="${name}"]`)];
    const own = named.find((template) => template.dataset.tool === tool);
    const { content } = own ?? named.find((template) => !template.dataset.tool);
    return document.importNode(content.firstElementChild, true);
  }

  /** A translated text from `words.html`. */
  word(name) {
    return this.find('template[data-name="words"]').getAttribute(`data-${name}`);
  }

  /** Show an error, or with none clear the last. */
  complain(error) {
    const problem = this.find(".problem");
    problem.hidden = !error;
    if (!error) return;
    const text = this.word(error.code ?? "unreachable") ?? error.message;
    problem.querySelector("span").textContent = error.about ? `${error.about}: ${text}` : text;
    const login = problem.querySelector("a");
    login.hidden = error.code !== "signed-out" || !login.getAttribute("href");
    if (login.hidden) return;
    const url = new URL(login.href);
    url.searchParams.set("next", location.pathname + location.search);
    login.href = url;
  }

  /** Tell a screen reader. */
  announce(text) {
    this.find(".announcer").replaceChildren(text);
  }

  /** Open a dialog. Resolves to its text if confirmed, and otherwise to null. */
  ask(id, text = "") {
    const dialog = this.root.getElementById(id);
    const field = dialog.querySelector('[name="text"]');
    field.value = text;
    dialog.returnValue = "";
    dialog.showModal();
    field.select?.();
    return new Promise((resolve) => {
      dialog.onclose = () => resolve(dialog.returnValue ? field.value : null);
    });
  }
}

/** Call back whenever an element scrolls into view. */
export function whenSeen(element, callback) {
  const observer = new IntersectionObserver((entries) => {
    if (entries.at(-1).isIntersecting) callback();
  });
  observer.observe(element);
}
