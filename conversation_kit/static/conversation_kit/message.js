// A message with words: the user's, the assistant's, or its reasoning.

import { fileLink } from "./files.js";
import { Prose } from "./prose.js";

const byElement = new WeakMap();

export class Message {
  #view;
  /** The words as they were written, for copying and editing. */
  text = "";

  static containing(element) {
    return byElement.get(element.closest(".user, .assistant"));
  }

  /** `post` is set for a message from the site, with the `name` of any person who wrote it. */
  constructor(view, id, role, post) {
    this.#view = view;
    this.id = id;
    this.role = role;
    this.element = view.make(post ? "post" : role);
    if (post?.name) this.element.querySelector(".author").append(post.name);
    this.words = this.element.querySelector(".text");
    this.prose = role === "user" ? null : new Prose(view, this.words);
    byElement.set(this.element, this);
  }

  add(words) {
    this.text += words;
    if (this.prose) this.prose.add(words);
    else this.words.append(words);
  }

  showFeedback({ rating, comment = "" } = {}) {
    this.element.querySelector(".comment")?.replaceChildren(comment);
    for (const button of this.element.querySelectorAll('[data-action="rate"]')) {
      button.ariaPressed = button.value === rating;
    }
  }

  showFile(file) {
    this.element.querySelector(".files").append(fileLink(this.#view, file));
  }
}
