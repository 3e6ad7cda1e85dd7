// What somebody has written and not sent, as plain data:
//
//   prompt   the words
//   files    attachments. One without an `id` is still uploading
//   replace  the id of the message that is being edited
//   aside    the draft that the edit pushed aside
//   runId    the id that it was once sent under, which it keeps until it is changed

export const BLANK_DRAFT = Object.freeze({ prompt: "", files: [] });

export function isBlank({ prompt, files }) {
  return !prompt.trim() && !files.length;
}

/** Put two drafts into one, and lose nothing of either. */
export function joinDrafts(first, second) {
  if (isBlank(second) && !second.replace) return first;
  if (isBlank(first)) return second;
  const [edit, other] = first.replace ? [first, second] : [second, first];
  if (edit.replace)
    return { ...edit, aside: joinDrafts(withoutEdit(other), edit.aside ?? BLANK_DRAFT) };
  const prompt = `${first.prompt}\n\n${second.prompt}`.trim();
  return { prompt, files: [...first.files, ...second.files] };
}

/** The same words and files, as an ordinary new message. */
export function withoutEdit({ prompt, files, aside = BLANK_DRAFT }) {
  return joinDrafts({ prompt, files }, aside);
}

export function allFiles({ files, aside }) {
  return [...files, ...(aside?.files ?? [])];
}

export function withoutFile(draft, file) {
  const files = draft.files.filter((other) => other !== file);
  return {
    ...draft,
    files,
    aside: draft.aside && withoutFile(draft.aside, file),
    runId: undefined,
  };
}
