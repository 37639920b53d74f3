import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { test } from 'node:test'
import { fileURLToPath } from 'node:url'
import { stripVTControlCharacters } from 'node:util'
import { Sandbox } from 'e2b'
import { eventually } from '../support.js'

const program = fileURLToPath(import.meta.resolve('../node_modules/.bin/e2b'))

// The CLI would ask its registry for a newer version.
process.env.NO_UPDATE_NOTIFIER = '1'

async function run(args, input = '') {
  const child = spawn(process.execPath, [program, 'sandbox', ...args])
  let text = ''
  child.stdout.on('data', (data) => (text += data))
  child.stderr.on('data', (data) => (text += data))
  child.stdin.end(input)
  const [code] = await once(child, 'close')
  return { code, text: stripVTControlCharacters(text) }
}

async function succeeds(...args) {
  const { code, text } = await run(args)
  assert.equal(code, 0, text)
  return text
}

test('the official CLI takes a sandbox through its life', async (t) => {
  const [, id] = (await succeeds('create', 'base', '--detach')).match(/ID (\w+)/)
  t.after(() => Sandbox.kill(id))

  assert.deepEqual(await run(['exec', id, '--', 'tr a-z A-Z; exit 7'], 'piped'), { code: 7, text: 'PIPED' })
  await succeeds('pause', id)
  assert.ok(JSON.parse(await succeeds('list', '--state', 'paused', '--format', 'json')).some((info) => info.sandboxId === id))
  await succeeds('resume', id)
  assert.match(await succeeds('logs', id), /INFO.*created/)
  await eventually('a reading', async () => (await Sandbox.getMetrics(id)).length > 0)
  assert.match(await succeeds('metrics', id), /CPU.*Memory/)

  // connect needs a terminal, which util-linux's script supplies.
  const terminal = spawn('script', ['-qec', `"$NODE" "$CLI" sandbox connect ${id}`, '/dev/null'], {
    env: { ...process.env, NODE: process.execPath, CLI: program },
  })
  t.after(() => terminal.kill())
  let screen = ''
  terminal.stdout.on('data', (data) => (screen += data))
  await eventually('a prompt', () => screen.includes('user@'))
  terminal.stdin.write('echo $((6 * 7))-answer; exit\r')
  await once(terminal, 'close')
  assert.match(screen, /42-answer/)

  await succeeds('kill', id)
  assert.equal(await Sandbox.kill(id), false)
})
