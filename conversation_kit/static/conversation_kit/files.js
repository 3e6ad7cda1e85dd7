// The files of a message or of a tool's result, as pictures and links.

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** `messageUrl` is where the message is stored, which a live run's prompt is not yet. */
export function filesIn(parts, api, messageUrl) {
  return parts.map(({ source, metadata }, number) => {
    const isData = source.type === "data";
    const inline = messageUrl
      ? `${messageUrl}files/${number}/`
      : `data:${source.mimeType};base64,${source.value}`;
    return {
      url: isData ? inline : source.value,
      name: metadata?.name,
      mediaType: source.mimeType,
      isOwn: isData || source.value.startsWith(api.base),
    };
  });
}

/** Only a file of this site is shown. One elsewhere is offered, and never fetched unasked. */
export function fileLink(view, { url, name, mediaType, isOwn }) {
  const isPicture = isOwn && PICTURES.includes(mediaType);
  const link = view.make(isPicture ? "image" : "file");
  if (isOwn || /^https?:\/\//i.test(url)) link.href = url;
  if (isPicture) Object.assign(link.firstChild, { src: url }, name && { alt: name });
  else link.querySelector("span").textContent = name || (isOwn ? mediaType : url);
  return link;
}
