// This module sends questions to the server. Each question is about an address.

// A server that takes longer than this is taken to be gone.
const PATIENCE_MS = 30_000;

/** This error means that the server was reached, but could not answer. */
export class Refusal extends Error {}

async function post(path, address, signal) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ address }),
    signal,
  });
  if (!response.ok) {
    throw new Refusal(response.statusText);
  }
  return response;
}

/** Return the server's answer as an object. */
export async function ask(path, address) {
  const response = await post(path, address, AbortSignal.timeout(PATIENCE_MS));
  return response.json();
}

/** Yield the objects of an answer that comes as one line of JSON at a time. */
export async function* stream(path, address, signal) {
  const response = await post(path, address, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinishedLine = "";
  while (true) {
    const chunk = await reader.read();
    if (chunk.done) {
      return;
    }
    const lines = (unfinishedLine + chunk.value).split("\n");
    unfinishedLine = lines.pop();
    for (const line of lines) {
      yield JSON.parse(line);
    }
  }
}
