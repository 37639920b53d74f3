import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import { fileURLToPath } from 'node:url'
import { stripVTControlCharacters } from 'node:util'
import { Sandbox, Template } from 'e2b'
import { eventually, output } from '../support.js'

const program = fileURLToPath(import.meta.resolve('../node_modules/.bin/e2b'))

// The CLI would ask its registry for a newer version.
process.env.NO_UPDATE_NOTIFIER = '1'

async function run(args, input = '') {
  const child = spawn(process.execPath, [program, ...args])
  let text = ''
  child.stdout.on('data', (data) => (text += data))
  child.stderr.on('data', (data) => (text += data))
  child.stdin.end(input)
  const [code] = await once(child, 'close')
  return { code, text: stripVTControlCharacters(text) }
}

async function succeeds(words, ...args) {
  const { code, text } = await run([...words.split(' '), ...args])
  assert.equal(code, 0, text)
  return text
}

test('the official CLI takes a sandbox through its life', async (t) => {
  const id = (await succeeds('sandbox create base --detach')).trim()
  t.after(() => Sandbox.kill(id))

  assert.deepEqual(await run(['sandbox', 'exec', id, '--', 'tr a-z A-Z; exit 7'], 'piped'), { code: 7, text: 'PIPEDexit status 7\n' })
  await succeeds('sandbox pause', id)
  assert.ok(JSON.parse(await succeeds('sandbox list --state paused --format json')).some((info) => info.sandboxId === id))
  await succeeds('sandbox resume', id)
  assert.match(await succeeds('sandbox logs', id), /INFO.*created/)
  await eventually('a reading', async () => (await Sandbox.getMetrics(id)).length > 0)
  assert.match(await succeeds('sandbox metrics', id), /CPU.*Memory/)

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

  await succeeds('sandbox kill', id)
  assert.equal(await Sandbox.kill(id), false)
})

test('the official CLI builds, lists and deletes a template', async (t) => {
  const dir = await mkdtemp(join(tmpdir(), 'template-'))
  t.after(() => rm(dir, { recursive: true }))
  await writeFile(join(dir, 'e2b.Dockerfile'), 'FROM e2bdev/base\nENV MARK=built\n')
  await succeeds('template create from-cli --memory-mb 256 --path', dir)
  assert.match(await succeeds('template list'), /from-cli/)
  const sandbox = await Sandbox.create('from-cli')
  assert.equal(await output(sandbox, 'echo $MARK'), 'built')
  await sandbox.kill()
  await succeeds('template delete from-cli --yes')
  assert.equal(await Template.exists('from-cli'), false)
})
