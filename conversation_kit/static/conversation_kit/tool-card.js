// One tool call: its arguments, its state, its result and any approval that it waits for.

import { fileLink } from "./files.js";

const byElement = new WeakMap();

export class ToolCard {
  #view;
  #approvals;
  #values = {};
  #approval = null;
  #details = null;
  #note = null;
  argumentsText = "";
  /** The `id` and `rating` of the message that holds the call. */
  message = {};
  settled = false;

  static of(element) {
    return byElement.get(element);
  }

  constructor(view, name, approvals) {
    this.#view = view;
    this.#approvals = approvals;
    this.element = view.make("tool", name);
    byElement.set(this.element, this);
    const words = name.replace(/[_-]+/g, " ");
    this.#fill({ name, label: words.charAt(0).toUpperCase() + words.slice(1) });
    this.enter("running");
  }

  get decision() {
    const { call } = this.element.dataset;
    return this.#approvals?.decisionOn(this.message.id, call, this.#values.name);
  }

  get waitsForStaff() {
    return this.element.dataset.state === "waiting" && this.element.contains(this.#approval);
  }

  /** Whether an approval may be this call's. */
  matches({ toolCallId, metadata }) {
    const isSame =
      toolCallId === this.element.dataset.call && metadata.toolName === this.#values.name;
    return isSame && !this.decision && !this.element.contains(this.#approval);
  }

  showArguments() {
    this.#fill({ arguments: parsed(this.argumentsText) });
  }

  enter(state) {
    this.#approval?.remove();
    this.#details?.element.remove();
    this.#note?.remove();
    const { dataset } = this.element;
    const decided = this.decision;
    const isAllThatIsKnown = decided && ["waiting", "later"].includes(state);
    dataset.state = isAllThatIsKnown ? decided.decision : state;
    this.#fill({
      state: isAllThatIsKnown ? decided.label : (this.#view.word(`tool-${state}`) ?? state),
    });
    if (decided && state !== "withdrawn") this.note(decided.text);
  }

  ask({ id, metadata }) {
    this.enter(metadata.canApprove ? "approval" : "waiting");
    if (metadata.arguments) {
      this.#fill({ arguments: withDigitsOf(this.#values.arguments, metadata.arguments) });
    }
    this.#approval = this.#view.make("approval");
    this.#approval.dataset.interrupt = id;
    this.#approval.ariaLabel = this.#values.label;
    const kind = !metadata.canApprove ? "staff" : metadata.hasForm ? "form" : "owner";
    const others = `[data-for]:not([data-for="${kind}"])`;
    for (const other of this.#approval.querySelectorAll(others)) other.remove();
    this.#details = this.#approvals.detailsOf({ id, metadata });
    if (this.#details) this.element.append(this.#details.element);
    else this.#unfold();
    this.element.append(this.#approval);
  }

  settle(content, outcome, { output, withdrawn } = {}) {
    this.settled = true;
    // The chat goes on without its result, which gets a card of its own.
    this.element.toggleAttribute("data-later", outcome === "later");
    if (outcome === "later" && this.waitsForStaff) return;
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
