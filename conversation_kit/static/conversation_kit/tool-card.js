// One tool call: its arguments, its state, its result and any approval that it waits for.

import { fileLink } from "./files.js";

export class ToolCard {
  #view;
  #values = {};
  #approval = null;
  #note = null;
  argumentsText = "";
  /** The `id` and `rating` of the message that holds the call. */
  message = {};
  settled = false;

  constructor(view, name) {
    this.#view = view;
    this.element = view.make("tool", name);
    const words = name.replace(/[_-]+/g, " ");
    this.#fill({ name, label: words.charAt(0).toUpperCase() + words.slice(1) });
    this.enter("running");
  }

  showArguments() {
    this.#fill({ arguments: parsed(this.argumentsText) });
  }

  enter(state) {
    this.#approval?.remove();
    this.#note?.remove();
    this.element.dataset.state = state;
    this.#fill({ state: this.#view.word(`tool-${state}`) ?? state });
  }

  ask({ id, metadata }) {
    this.enter(metadata.canApprove ? "approval" : "waiting");
    if (metadata.arguments) {
      this.#fill({ arguments: withDigitsOf(this.#values.arguments, metadata.arguments) });
    }
    this.#approval = this.#view.make("approval");
    this.#approval.dataset.interrupt = id;
    this.#approval.ariaLabel = this.#values.label;
    const others = `[data-for="${metadata.canApprove ? "staff" : "owner"}"]`;
    for (const other of this.#approval.querySelectorAll(others)) other.remove();
    this.element.append(this.#approval);
    this.#unfold();
  }

  settle(content, outcome, { output, withdrawn } = {}) {
    this.settled = true;
    this.enter(withdrawn ? "withdrawn" : outcome);
    // A site's own card may have no place for its state.
    if (outcome !== "success" && !this.element.querySelector('[data-field="state"]')) {
      this.note(this.#values.state);
    }
    if (outcome === "interrupted") this.element.append(this.#view.make("unknown-outcome"));
    if (output && outcome === "success")
      this.#unfold(); // Its arguments are the answer.
    else this.#fill({ result: parsed(content) });
  }

  /** Show a line at the card's end, until its state changes. */
  note(text) {
    this.#note ??= this.#view.make("tool-note");
    this.#note.textContent = text;
    if (text) this.element.append(this.#note);
    else this.#note.remove();
  }

  showFile(file) {
    this.element.querySelector(".files")?.append(fileLink(this.#view, file));
  }

  #unfold() {
    this.element.querySelector("details")?.setAttribute("open", "");
  }

  // A field is named by a path, such as "result.status".
  #fill(values) {
    Object.assign(this.#values, values);
    for (const field of this.element.querySelectorAll("[data-field]")) {
      const path = field.dataset.field.split(".");
      if (!(path[0] in values)) continue;
      field.replaceChildren(...shown(path.reduce((value, key) => value?.[key], values)));
    }
  }
}

function parsed(text) {
  try {
    // Numbers keep their digits: nobody should approve a rounded one.
    const exact = (_, value, context) =>
      typeof value === "number" && context ? JSON.rawJSON(context.source) : value;
    return JSON.parse(text, exact);
  } catch {
    return text;
  }
}

/** The arguments that will run, with the exact numbers of those that the model wrote. */
function withDigitsOf(asked, running) {
  const rounded = (value) => JSON.stringify(JSON.parse(JSON.stringify(value)));
  const entries = Object.entries(running).map(([name, value]) => {
    const own = asked?.[name] ?? null;
    return [name, rounded(own) === rounded(value) ? own : value];
  });
  return Object.fromEntries(entries);
}

function shown(value) {
  if (value === undefined) return [];
  if (value?.constructor !== Object) return [written(value)];
  const list = document.createElement("dl");
  for (const [key, item] of Object.entries(value)) {
    list.appendChild(document.createElement("dt")).append(key);
    list.appendChild(document.createElement("dd")).append(written(item));
  }
  return list.hasChildNodes() ? [list] : [];
}

function written(value) {
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}
