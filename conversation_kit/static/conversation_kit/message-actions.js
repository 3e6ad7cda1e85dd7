// The buttons under a message that start no run: copy, edit and rate.

import { Message } from "./message.js";

const CONFIRMATION_MS = 1500;

export function addMessageActions({ view, api, threads }, composer) {
  async function copy(button, text) {
    await navigator.clipboard.writeText(text);
    view.announce(view.word("copied"));
    const icon = button.querySelector("use");
    icon.setAttribute("href", "#check-icon");
    setTimeout(() => icon.setAttribute("href", "#copy-icon"), CONFIRMATION_MS);
  }

  async function rate(button) {
    const [message, thread] = [Message.containing(button), threads.current];
    const rating = button.ariaPressed === "true" ? null : button.value;
    const { prompt } = thread.draft;
    await api.rate(thread.id, message.id, rating && { rating });
    message.showFeedback({ rating });
    const hasMovedOn = thread !== threads.current || thread.draft.prompt !== prompt;
    if (!rating || hasMovedOn) return;
    await view.ask("comment", "", async (comment) => {
      if (!comment.trim()) return;
      await api.rate(thread.id, message.id, { rating, comment });
      message.showFeedback({ rating, comment: comment.trim() });
    });
  }

  view.on({
    copy: (button) => copy(button, Message.containing(button).text),
    "copy-code": (button) => copy(button, button.parentElement.nextElementSibling.textContent),
    edit: (button) => composer.edit(Message.containing(button)),
    rate,
  });
}
