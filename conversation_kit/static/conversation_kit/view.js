// What every part of the chat shares: its markup, its words, focus, and dialogs.

const FOCUSABLE = "a, button, summary";
export const DOUBLE_TAP_MS = 500;

export class View {
  #actions = new Map();
  #currentThread;
  #listenersAround = [];

  constructor(root, currentThread) {
    this.root = root;
    this.#currentThread = currentThread;
    root.addEventListener("click", (event) => {
      const button = event.target.closest("[data-action]");
      const action = this.#actions.get(button?.dataset.action);
      if (action) this.attempt(() => action(button));
    });
    // The host sees the element as the target, and would take typing for its own shortcuts.
    for (const type of ["keydown", "keypress", "keyup", "paste"]) {
      root.addEventListener(type, (event) => {
        if (event.composedPath()[0].matches?.("input, textarea, select")) event.stopPropagation();
      });
    }
    this.on({ dismiss: (button) => button.closest("dialog").close() });
  }

  /** Say what the buttons with these `data-action` names do. */
  on(actions) {
    for (const entry of Object.entries(actions)) this.#actions.set(...entry);
  }

  /** Listen to something that outlives the chat, for as long as the chat is on the page. */
  around(target, type, listener) {
    this.#listenersAround.push([target, type, listener]);
  }

  listenAround(isOnPage) {
    for (const [target, type, listener] of this.#listenersAround) {
      if (isOnPage) target.addEventListener(type, listener);
      else target.removeEventListener(type, listener);
    }
  }

  /** Run an action. If it fails, the error goes to the thread that was open when it began. */
  async attempt(action) {
    const thread = this.#currentThread();
    try {
      await action();
    } catch (error) {
      if (!error.code) reportError(error);
      thread?.addError(error);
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

  /** An error as a sentence. */
  explain({ code, message, about }) {
    const text = this.word(code ?? "unreachable") ?? message;
    return about ? `${about}: ${text}` : text;
  }

  /** Set a text only if it differs, since a screen reader would read it out again. */
  setText(selector, text) {
    const element = this.find(selector);
    if (element.textContent !== text) element.textContent = text;
  }

  /** Tell a screen reader. */
  announce(text) {
    this.find(".announcer").replaceChildren(text);
  }

  /** On a touch screen the keyboard would cover the answer, so the messages get the focus. */
  focusComposer() {
    const toMessages = isTouchScreen() && !this.find("[data-empty]");
    const target = this.find(toMessages ? ".scroller" : ".composer textarea");
    target.focus({ preventScroll: true, focusVisible: !toMessages });
  }

  /** Redraw a list, and put the focus back on the same control of the row with the same id. */
  keepingFocus(list, change) {
    const focused = this.root.activeElement;
    if (!list.contains(focused)) return change();
    const row = focused.closest("[data-id]");
    const index = [...row.querySelectorAll(FOCUSABLE)].indexOf(focused);
    const field = focused.shadowRoot?.activeElement; // A form is kept, but moving it blurs it.
    change();
    if (focused.isConnected) return field?.focus({ preventScroll: true });
    const again = [...list.children].findLast((other) => keyOf(other) === keyOf(row));
    const twin = again?.querySelectorAll(FOCUSABLE)[index];
    if (twin && twin.dataset.action === focused.dataset.action) twin.focus({ preventScroll: true });
    if (!this.root.activeElement) this.focusComposer();
  }

  /**
   * Open a dialog, and pass its text to `save` when it is confirmed. If that fails, the dialog
   * stays open with the text and the error. Resolves to whether it was saved.
   */
  ask(id, text, save) {
    const dialog = this.root.getElementById(id);
    const field = dialog.querySelector('[name="text"]');
    const problem = dialog.querySelector('[role="alert"]');
    let isSaving = false;
    field.value = text;
    problem.textContent = dialog.returnValue = "";
    dialog.onsubmit = async (event) => {
      event.preventDefault();
      if (isSaving) return;
      isSaving = true;
      try {
        await save(field.value);
        dialog.close("saved");
      } catch (error) {
        problem.textContent = this.explain(error);
      }
      isSaving = false;
    };
    dialog.showModal();
    field.select?.();
    return new Promise((resolve) => {
      dialog.onclose = () => resolve(Boolean(dialog.returnValue));
    });
  }

  /** Remove the words that dialogs and announcements have left in the markup. */
  clear() {
    this.announce("");
    for (const dialog of this.root.querySelectorAll("dialog")) {
      dialog.close();
      dialog.querySelector('[name="text"]').value = "";
    }
  }
}

/** A tool's card has its call's id throughout, but a message's id only once it is stored. */
export function keyOf({ dataset }) {
  return dataset.call ?? dataset.id;
}

/** Wrap an action so that the second half of a double tap does nothing, whatever it lands on. */
export function oncePerDoubleTap(action) {
  let doneAt = -Infinity;
  return (...values) => {
    if (performance.now() - doneAt < DOUBLE_TAP_MS) return;
    doneAt = performance.now();
    return action(...values);
  };
}

export function isTouchScreen() {
  return matchMedia("(pointer: coarse)").matches;
}

/** Call back whenever an element scrolls into view. */
export function whenSeen(element, callback) {
  const observer = new IntersectionObserver((entries) => {
    if (entries.at(-1).isIntersecting) callback();
  });
  observer.observe(element);
}
