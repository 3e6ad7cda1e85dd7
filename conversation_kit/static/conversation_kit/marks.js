// The words that a search found, marked in a message.

/** Mark these words in an element, and none in its siblings. Returns what to scroll to. */
export function markWords(element, words) {
  for (const mark of element.parentElement.querySelectorAll("mark"))
    mark.replaceWith(...mark.childNodes);
  const text = element.querySelector(".text") ?? element;
  text.normalize();
  for (const word of words.filter(Boolean)) {
    const walker = document.createTreeWalker(text, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const node = walker.currentNode;
      const start = node.data.indexOf(word);
      if (start < 0 || node.parentElement.matches("mark")) continue;
      const range = new Range();
      range.setStart(node, start);
      range.setEnd(node, start + word.length);
      range.surroundContents(document.createElement("mark"));
    }
  }
  return element.querySelector("mark") ?? element;
}
