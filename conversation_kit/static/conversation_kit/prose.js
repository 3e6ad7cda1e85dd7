// An answer's HTML, patched in place so that a selection in it survives.

const ROWS = "ul, ol, blockquote, tbody, pre > code";
const BLOCKS = `${ROWS}, p, li, h1, h2, h3, h4, h5, h6, div, table, tr, td, pre, pre > code > span`;

// The HTML is the server's renderer's, and never a client's or a model's own.
const policy = globalThis.trustedTypes?.createPolicy("conversation-kit", { createHTML: String });

export function fragmentOf(html) {
  const template = document.createElement("template");
  template.innerHTML = policy?.createHTML(html) ?? html;
  return template.content;
}

export class Prose {
  #view;
  #element;
  #pieces = "";
  #words = "";
  #frame = 0;

  constructor(view, element) {
    this.#view = view;
    this.#element = element;
  }

  /** Add words as they are. They wait for the next paint, since a patch may be right behind. */
  add(words) {
    this.#words += words;
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.#words) this.#appendWords();
    });
  }

  /** Apply an "html" frame: replace all from a block on, or from one of that block's rows on. */
  patch({ html, more, block = 0, row = 0, tail = "" }) {
    this.#pieces += html;
    if (more) return;
    const fresh = this.#parse(this.#pieces);
    this.#pieces = "";
    this.#words = tail;
    if (row) {
      const first = fresh.shift();
      morph(rowsOf(this.#element.children[block]), row, [...rowsOf(first).childNodes]);
    }
    morph(this.#element, row ? block + 1 : block, fresh);
  }

  #parse(html) {
    const fragment = fragmentOf(html);
    for (const header of fragment.querySelectorAll(".ck-code-header")) {
      header.append(this.#view.make("copy-code"));
    }
    return [...fragment.children];
  }

  #appendWords() {
    let end = this.#element;
    while (end.lastChild?.matches?.(BLOCKS)) end = end.lastChild;
    if (end === this.#element) end = end.appendChild(document.createElement("p"));
    if (end.lastChild instanceof Text) end.lastChild.appendData(this.#words);
    else end.append(this.#words);
    this.#words = "";
  }
}

function rowsOf(block) {
  return block.matches(ROWS) ? block : block.querySelector(ROWS);
}

/** Make a parent's children from an index on equal to these, changing as little as possible. */
function morph(parent, start, nodes) {
  let old = parent.childNodes[start];
  for (const node of nodes) {
    const next = old?.nextSibling;
    if (!old) parent.append(node);
    else if (old instanceof Text && node instanceof Text) retype(old, node.data);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) morph(old, 0, [...node.childNodes]);
    else old.replaceWith(node);
    old = next;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

function retype(node, text) {
  const old = node.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}
