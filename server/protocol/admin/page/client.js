// Calls the server. Paths are relative, so that the page works behind a proxy's prefix.

const KEY = "inferd-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const dropKey = () => sessionStorage.removeItem(KEY);

// Any reply but 200 throws an Error with the server's message and the `status`.
export async function request(path, options = {}) {
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  const response = await fetch(path, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  const error = new Error(reply.error ?? `the server answered ${response.status}`);
  throw Object.assign(error, { status: response.status });
}

export function taskPath(model) {
  const version = model.isDefault ? "" : `/versions/${model.version}`;
  return `models/${encodeURIComponent(model.name)}${version}`;
}

export const modelPath = (model, verb) => `v1/${taskPath(model)}:${verb}`;

const forShell = (word) =>
  /^[\w@%:./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

// The body is a File or a string. The key stays off the screen.
export function curlLine(path, body) {
  const url = new URL(path, document.baseURI).href;
  const data = body instanceof File ? `@${body.name}` : body;
  const key = hasKey() ? ' -H "Authorization: Bearer $KEY"' : "";
  return `curl${key} ${forShell(url)} --data-binary ${forShell(data)}`;
}
