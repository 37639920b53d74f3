// Plain HTTP, for what the JavaScript SDK does not send or does not check.

/**
 * Calls the control plane with the key.
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body] sent as JSON, or as it is if a string
 * @param {Record<string, string>} [headers]
 * @returns {Promise<{ status: number, body: any, headers: Headers }>}
 */
export async function api(method, path, body, headers) {
  const response = await fetch(process.env.E2B_API_URL + path, {
    method,
    headers: { 'X-API-Key': process.env.E2B_API_KEY ?? '', 'Content-Type': 'application/json', ...headers },
    body: typeof body === 'string' ? body : JSON.stringify(body),
  })
  const text = await response.text()
  return { status: response.status, body: text && JSON.parse(text), headers: response.headers }
}

/**
 * Returns a function that sends requests into a sandbox, with its token and no key.
 * @param {string} sandboxId
 * @returns {Promise<(path: string, init?: RequestInit) => Promise<Response>>}
 */
export async function inside(sandboxId) {
  const { body } = await api('GET', `/sandboxes/${sandboxId}`)
  const routing = { 'E2b-Sandbox-Id': sandboxId, 'E2b-Sandbox-Port': '49983', 'X-Access-Token': body.envdAccessToken }
  return (path, init) => fetch(process.env.E2B_SANDBOX_URL + path, { ...init, headers: { ...routing, ...init?.headers } })
}

/**
 * Makes a unary RPC.
 * @param {(path: string, init?: RequestInit) => Promise<Response>} send
 * @param {string} procedure
 * @param {object} message
 * @returns {Promise<any>}
 */
export async function rpc(send, procedure, message) {
  const headers = { 'Content-Type': 'application/json' }
  return (await send(`/${procedure}`, { method: 'POST', headers, body: JSON.stringify(message) })).json()
}
