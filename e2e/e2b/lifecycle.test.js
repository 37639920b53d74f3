import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { describe, test } from 'node:test'
import { Sandbox, SandboxNotFoundError } from 'e2b'
import { createSandbox, eventually, output } from '../support.js'

const bootId = (sandbox) => output(sandbox, 'cat /proc/sys/kernel/random/boot_id')
const becomesPaused = (sandbox) => eventually('the pause', async () => (await sandbox.getInfo()).state === 'paused')
const secondsLeft = async (sandbox) => ((await sandbox.getInfo()).endAt - Date.now()) / 1000

describe('lifecycle', { concurrency: 3 }, () => {
  test('the deadline is set, only extended by connect, and ends the sandbox', async (t) => {
    const sandbox = await createSandbox(t)
    const first = await sandbox.getInfo()
    assert.ok(Math.abs(first.endAt - first.startedAt - 300_000) < 30_000)
    assert.deepEqual(first.lifecycle, { onTimeout: 'kill', autoResume: false })
    await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 10_000 })
    assert.deepEqual((await sandbox.getInfo()).endAt, first.endAt)
    await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 900_000 })
    assert.ok((await secondsLeft(sandbox)) > 800)

    await sandbox.setTimeout(1000)
    await eventually('the end', async () => !(await sandbox.isRunning()))
    for (const call of [() => sandbox.getInfo(), () => sandbox.connect(), () => sandbox.setTimeout(1000), () => sandbox.pause(), () => sandbox.fork()]) {
      await assert.rejects(call, SandboxNotFoundError)
    }
    assert.equal(await sandbox.kill(), false)
  })

  test('a pause keeps processes, and only connect ends it', async (t) => {
    const sandbox = await createSandbox(t)
    const command = await sandbox.commands.run('cat', { background: true, stdin: true, timeoutMs: 0 })
    await command.disconnect()
    assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false])
    await assert.rejects(sandbox.fork(), /paused/)

    await sandbox.connect({ timeoutMs: 100_000 })
    assert.ok((await secondsLeft(sandbox)) <= 100)
    const attached = await sandbox.commands.connect(command.pid)
    await sandbox.commands.sendStdin(command.pid, 'alive')
    await sandbox.commands.closeStdin(command.pid)
    assert.equal((await attached.wait()).stdout, 'alive')
  })

  for (const [name, pause, connect] of [['a pause without memory', { keepMemory: false }, {}], ['a resume by reboot', {}, { onResume: 'reboot' }]]) {
    test(`${name} keeps only the files`, async (t) => {
      const sandbox = await createSandbox(t, { envs: { KEPT: 'env' } })
      await sandbox.files.write('kept', 'file')
      await (await sandbox.commands.run('sleep 600', { background: true })).disconnect()
      const before = await bootId(sandbox)
      await sandbox.pause(pause)
      await sandbox.connect(connect)
      assert.equal(await output(sandbox, 'echo $(cat kept) $KEPT'), 'file env')
      assert.deepEqual(await sandbox.commands.list(), [])
      assert.notEqual(await bootId(sandbox), before)
    })
  }

  test('auto-pause waits for connect, and auto-resume for any call', async (t) => {
    const manual = await createSandbox(t, { timeoutMs: 1000, lifecycle: { onTimeout: 'pause' } })
    const automatic = await createSandbox(t, { timeoutMs: 1000, lifecycle: { onTimeout: 'pause', autoResume: true } })
    await becomesPaused(manual)
    await becomesPaused(automatic)
    assert.equal(await manual.isRunning(), false)
    assert.equal(await output(automatic, 'echo woken'), 'woken')
    assert.deepEqual((await automatic.getInfo()).lifecycle, { onTimeout: 'pause', autoResume: true })
    assert.ok((await secondsLeft(automatic)) > 200)
  })

  test('a sandbox is never described as running after its deadline', async (t) => {
    const sandbox = await createSandbox(t, { timeoutMs: 1000, lifecycle: { onTimeout: { action: 'pause', keepMemory: false } } })
    const deadline = Date.now() + 1000
    await eventually('the deadline', () => Date.now() > deadline)
    assert.equal((await sandbox.getInfo()).state, 'paused')
  })

  test('forks have the memory of their parent, and their own identity and files', async (t) => {
    const parent = await createSandbox(t)
    const command = await parent.commands.run('sleep 600', { background: true })
    await command.disconnect()
    const forks = await parent.fork({ count: 2, timeoutMs: 120_000 })
    t.after(() => Promise.all(forks.map((fork) => fork.kill())))
    for (const fork of forks) {
      assert.equal(await output(fork, `kill -0 ${command.pid} && echo $E2B_SANDBOX_ID >> ids && cat ids`), fork.sandboxId)
    }
    assert.equal(await parent.files.exists('ids'), false)
    for (const count of [0, 101]) await assert.rejects(parent.fork({ count }), /count|copies/)
  })

  test('snapshots outlive their sandbox, and are listed, used and deleted', async (t) => {
    const source = await createSandbox(t)
    const name = `snap-${randomUUID()}`
    await source.files.write('state', 'first')
    const unnamed = await source.createSnapshot()
    await source.createSnapshot({ name })
    await source.files.write('state', 'second')
    const named = await source.createSnapshot({ name })
    assert.deepEqual(unnamed.names, [])
    assert.ok(named.names[0].includes(name))
    await source.kill()

    const ids = async (options) => (await Sandbox.listSnapshots(options).nextItems()).map((snapshot) => snapshot.snapshotId)
    assert.deepEqual(await ids({ sandboxId: source.sandboxId }), [named.snapshotId, unnamed.snapshotId])
    assert.deepEqual(await ids({ name }), [named.snapshotId])
    for (const [ref, state] of [[unnamed.snapshotId, 'first'], [named.snapshotId, 'second'], [name, 'second']]) {
      const copy = await Sandbox.create(ref)
      t.after(() => copy.kill())
      assert.equal(await copy.files.read('state'), state)
    }
    for (const { snapshotId } of [unnamed, named]) {
      assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false])
    }
  })

  test('lists are filtered, ordered and paged', async (t) => {
    const metadata = { 'run id': `${randomUUID()} &=%+é` }
    const [a, b, c] = [await createSandbox(t, { metadata }), await createSandbox(t, { metadata }), await createSandbox(t, { metadata })]
    await b.pause()
    const pages = async ({ query, ...options }) => {
      const found = []
      for (const paginator = Sandbox.list({ ...options, query: { metadata, ...query } }); paginator.hasNext; ) {
        found.push((await paginator.nextItems()).map((info) => [a, b, c].findIndex((s) => s.sandboxId === info.sandboxId)))
      }
      return found
    }
    assert.deepEqual(await pages({ limit: 1 }), [[2], [1], [0]])
    assert.deepEqual(await pages({ limit: 2, order: 'asc' }), [[0, 1], [2]])
    assert.deepEqual(await pages({ query: { state: ['paused'] } }), [[1]])
    assert.deepEqual(await pages({ query: { state: ['running'], template: 'base' } }), [[2, 0]])
    assert.deepEqual(await pages({ query: { template: 'no-such-template' } }), [[]])
    assert.deepEqual(await pages({ query: { startedAfter: (await c.getInfo()).startedAt } }), [[2]])
    assert.deepEqual((await a.getInfo()).metadata, metadata)
  })
})
