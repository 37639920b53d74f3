// What only E2B's newest client does.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { buffer } from 'node:stream/consumers'
import { test } from 'node:test'
import { NotFoundError, Sandbox, SandboxNotRunningError } from 'e2b'
import { createSandbox, eventually, output } from '../support.js'

const { BRIG_URL, BRIG_API_KEY, SANDBOX_ID } = process.env

async function native(path, body) {
  const response = await fetch(`${BRIG_URL}/api/v1${path}`, {
    method: 'POST',
    headers: { Authorization: `Bearer ${BRIG_API_KEY}` },
    body: JSON.stringify(body),
  })
  assert.ok(response.ok, await response.text())
}

/** Returns the address of a proxy that passes requests on, and answers the first with 504 all the same. */
async function losingProxy(t) {
  let requests = 0
  const proxy = createServer(async (request, response) => {
    const headers = Object.entries(request.headers).filter(([name]) => !['host', 'connection', 'content-length', 'transfer-encoding'].includes(name))
    const answer = await fetch(BRIG_URL + request.url, { method: request.method, headers, body: await buffer(request) })
    response.writeHead(requests++ === 0 ? 504 : answer.status, { 'Content-Type': 'application/json' }).end(await answer.text())
  })
  await once(proxy.listen(0, '127.0.0.1'), 'listening')
  t.after(() => proxy.close())
  return `http://127.0.0.1:${proxy.address().port}`
}

test("the client's retry makes no second sandbox, of a template or of a snapshot", async (t) => {
  const { snapshotId } = await (await createSandbox(t)).createSnapshot()
  for (const [idempotencyKey, template] of Object.entries({ 'of-template': 'base', 'of-snapshot': snapshotId })) {
    const metadata = { idempotencyKey }
    const { sandboxId } = await Sandbox.create({ template, idempotencyKey, metadata, apiUrl: await losingProxy(t) })
    t.after(() => Sandbox.kill(sandboxId))
    const listed = await Sandbox.list({ query: { metadata } }).nextItems()
    assert.deepEqual(listed.map((info) => info.sandboxId), [sandboxId])
    await assert.rejects(Sandbox.create({ template, idempotencyKey }), { message: /different request/ })
  }
})

test('streamed input arrives as it is sent, in order and whole', async (t) => {
  const sandbox = await createSandbox(t)
  const cat = await sandbox.commands.run('head -c 6; wc -c', { background: true, stdin: true })
  const input = sandbox.commands.streamInput(cat.pid)
  for (const piece of ['ab', 'cd', 'ef']) await input.send(piece)
  await eventually('the first pieces', () => cat.stdout === 'abcdef')
  for (let i = 0; i < 64; i++) await input.send(new Uint8Array(1 << 20))
  await input.close()
  await sandbox.commands.closeStdin(cat.pid)
  assert.equal((await cat.wait()).stdout, `abcdef${64 << 20}\n`)

  let screen = ''
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (data) => void (screen += Buffer.from(data)) })
  const keys = sandbox.pty.streamInput(terminal.pid)
  await keys.send('echo $((6 * 7))\n')
  await eventually('the answer', () => screen.includes('42'))
  await keys.close()

  const lost = sandbox.commands.streamInput(99999)
  await assert.rejects(eventually('the refusal', () => lost.send('a')), NotFoundError)
})

test('a snapshot of the file system boots afresh, and its source runs on', async (t) => {
  const sandbox = await createSandbox(t)
  await sandbox.commands.run('echo kept >file; echo lost >/dev/shm/file')
  const look = (box) => output(box, 'echo $(cat file /dev/shm/file 2>/dev/null)')
  for (const [mode, want] of Object.entries({ filesystem: 'kept', full: 'kept lost' })) {
    const { snapshotId } = await sandbox.createSnapshot({ mode })
    assert.equal(await look(await createSandbox(t, { template: snapshotId })), want)
  }
  await sandbox.pause()
  const { snapshotId } = await sandbox.createSnapshot({ mode: 'filesystem' })
  assert.equal(await look(await createSandbox(t, { template: snapshotId })), 'kept')
  assert.equal(await look(await sandbox.connect()), 'kept lost')
})

test('the native API rolls back to what createSnapshot returns', async (t) => {
  const sandbox = await createSandbox(t)
  for (const options of [{}, { name: 'tagged:v1' }, { name: 'files', mode: 'filesystem' }]) {
    const { snapshotId } = await sandbox.createSnapshot(options)
    await sandbox.files.write('later', 'text')
    await native(`/sandboxes/${sandbox.sandboxId}/rollback`, { snapshot: snapshotId })
    assert.equal(await sandbox.files.exists('later'), false)
  }
})

test('a paused or ended sandbox is not running, in the words that frameworks look for', async (t) => {
  const [paused, ended] = [await createSandbox(t), await createSandbox(t, { timeoutMs: 1000 })]
  await paused.pause()
  await eventually('the timeout', async () => !(await ended.isRunning()))
  for (const sandbox of [paused, ended]) {
    for (const call of [() => sandbox.commands.run('true'), () => sandbox.files.read('a'), () => sandbox.files.list('.')]) {
      await assert.rejects(call, (error) => error instanceof SandboxNotRunningError && error.message.includes('sandbox was not found'))
    }
    assert.equal(await sandbox.isRunning(), false)
  }
})

test('connect takes a name', async () => {
  const sandbox = await Sandbox.connect('by-name')
  await sandbox.files.write('note', 'text')
  assert.equal(await output(sandbox, 'echo $BRIG_SANDBOX_ID $(cat note)'), `${SANDBOX_ID} text`)
  assert.ok(await sandbox.isRunning())
})
