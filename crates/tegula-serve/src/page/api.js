// Calls the server.

let key = sessionStorage.getItem("key");

export function useKey(given) {
  key = given;
}

class Refusal extends Error {
  constructor(status, body) {
    super(body?.error?.message ?? body?.error ?? `the server answered with status ${status}`);
    this.status = status;
  }
}

/** Paths are relative, so that the page also works under a proxy's prefix. */
export async function call(path, body, signal) {
  const isJson = body && !(body instanceof FormData);
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { ...(isJson && { "Content-Type": "application/json" }), ...(key && { Authorization: `Bearer ${key}` }) },
    body: isJson ? JSON.stringify(body) : body,
    signal,
  });
  if (response.ok) return response;
  throw new Refusal(response.status, await response.json().catch(() => null));
}

export const ask = async (path, body, signal) => (await call(path, body, signal)).json();

/** The data of each server-sent event, up to the one that ends the stream. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const complete = (rest + read.value).split("\n");
    rest = complete.pop();
    for (const line of complete.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Refusal(response.status, event);
      yield event;
    }
  }
  throw new Error("the server broke off the answer");
}
