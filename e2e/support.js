// What the JavaScript tests share. They find the server through the variables
// that `brig env` prints, and through nothing else.
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from 'e2b'

/**
 * Creates a sandbox that is killed when the test ends.
 * @param {import('node:test').TestContext} t
 * @param {import('e2b').SandboxOpts} [options]
 * @returns {Promise<Sandbox>}
 */
export async function createSandbox(t, options) {
  const sandbox = await Sandbox.create(options)
  t.after(() => sandbox.kill())
  return sandbox
}

/**
 * Calls probe until it returns something truthy, and returns that.
 * @template T
 * @param {string} what names the condition in the error
 * @param {() => T | Promise<T>} probe
 * @returns {Promise<T>}
 */
export async function eventually(what, probe) {
  const deadline = Date.now() + 60_000
  for (;;) {
    const result = await probe()
    if (result) return result
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${what}`)
    await sleep(50)
  }
}

/**
 * Runs a command and returns its standard output, without the last newline.
 * @param {Sandbox} sandbox
 * @param {string} command
 * @returns {Promise<string>}
 */
export async function output(sandbox, command) {
  return (await sandbox.commands.run(command)).stdout.trimEnd()
}
