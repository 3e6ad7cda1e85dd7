// What a tab keeps through a reload. Each tab has its own, so two cannot overwrite a draft.

export class Memory {
  #owner;

  constructor(owner) {
    this.#owner = owner;
  }

  get(name) {
    try {
      // What they wrote as a guest is still theirs after signing in.
      const [own, guest] = [this.#owner, ""].map((owner) => key(owner, name));
      return JSON.parse(sessionStorage.getItem(own) ?? sessionStorage.getItem(guest));
    } catch {
      return null;
    }
  }

  set(name, value) {
    try {
      sessionStorage.removeItem(key("", name));
      if (value) sessionStorage.setItem(key(this.#owner, name), JSON.stringify(value));
      else sessionStorage.removeItem(key(this.#owner, name));
    } catch {
      // Storage is blocked or full. The chat works without it.
    }
  }
}

function key(owner, name) {
  return `conversation-kit:${owner}:${name}`;
}
