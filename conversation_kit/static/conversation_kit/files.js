// The files of a message or of a tool's result, as pictures and links.

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/heic"];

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

export function thumbnailOf({ url, mediaType }) {
  if (!PICTURES.includes(mediaType)) return null;
  return url.startsWith("data:") ? url : `${url}?preview=1`;
}

/** Only a file of this site is shown. One elsewhere is offered, and never fetched unasked. */
export function fileLink(view, file) {
  const { url, name, mediaType, isOwn } = file;
  const src = isOwn && thumbnailOf(file);
  const link = view.make(src ? "image" : "file");
  if (isOwn || /^https?:\/\//i.test(url)) link.href = url;
  if (src) Object.assign(link.firstChild, { src }, name && { alt: name });
  else link.querySelector("span").textContent = name || (isOwn ? mediaType : url);
  return link;
}
