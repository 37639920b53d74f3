import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from 'e2b'
import { createSandbox, eventually, output } from '../support.js'
import { beats, createWorker, isolateTests, lab, native, nodeOf, recall, record, whole } from './lab.js'

isolateTests()

/** Longer than --node-timeout, with the controller's time to act. */
const longOutage = () => sleep(16_000)

/** Fails if the witness went without the worker for as long as a halt would take. */
async function assertUnbroken(sandbox, since) {
  const times = [since, ...(await beats(sandbox)).map((beat) => beat.at).filter((at) => at > since), Date.now()]
  assert.ok(times.length > 20 && times.every((at, i) => i === 0 || at - times[i - 1] < 6000), 'the sandbox was halted')
}

test('either replica can be lost', async (t) => {
  const { sandbox, word } = await createWorker(t)
  for (const replica of ['control-1', 'control-2']) {
    await lab('kill', replica)
    await eventually('the other replica', () => sandbox.isRunning().catch(() => false))
    assert.equal(await recall(sandbox), word)
    await sandbox.pause()
    await sandbox.connect()
    await createSandbox(t)
    await lab('start', replica)
  }
})

test('without the database, sandboxes and streams go on, and requests are told to come back', async (t) => {
  const { sandbox, word } = await createWorker(t)
  const paused = await createWorker(t)
  await paused.sandbox.pause()
  let lines = 0
  const stream = await sandbox.commands.run('while :; do echo; sleep 0.1; done', { background: true, timeoutMs: 0, onStdout: () => lines++ })
  const build = await native('POST', '/templates/interrupted/builds', { from: { template: 'base' }, dockerfile: 'FROM base\nRUN sleep 5' })
  const lease = await native('POST', '/leases', { ttl_seconds: 8 })
  const since = Date.now()
  await lab('kill', 'postgres')
  try {
    await assert.rejects(Sandbox.create(), /ServiceBusyError.*database does not answer/)
    await longOutage()
    const before = lines
    await eventually('more output', () => lines > before)
    await assertUnbroken(sandbox, since)
  } finally {
    await lab('start', 'postgres')
  }
  await eventually('the database', () => sandbox.getInfo().catch(() => false))
  // Its holder could not renew it, so it has not been reclaimed.
  await sleep(2000)
  await native('POST', `/leases/${lease.id}/renew`)
  await eventually('the end of the build', async () => (await native('GET', `/builds/${build.id}`)).status !== 'building')
  await stream.kill()
  await paused.sandbox.connect()
  assert.deepEqual([await recall(sandbox), await recall(paused.sandbox), (await record(sandbox)).generation], [word, paused.word, 1])
})

test('without Kubernetes, everything goes on', async (t) => {
  const { sandbox, word } = await createWorker(t)
  const since = Date.now()
  await lab('kill', 'kubernetes')
  try {
    await longOutage()
    await assertUnbroken(sandbox, since)
    assert.equal(await output(await createSandbox(t), 'echo new'), 'new')
  } finally {
    await lab('start', 'kubernetes')
  }
  await whole()
  assert.deepEqual([await recall(sandbox), (await record(sandbox)).generation], [word, 1])
})

test('without either, nodes halt their sandboxes, and then continue them with nothing lost', async (t) => {
  const { sandbox, word } = await createWorker(t)
  const node = await nodeOf(sandbox)
  await Promise.all([lab('kill', 'kubernetes'), lab('kill', 'postgres')])
  try {
    await longOutage()
    assert.ok(Date.now() - (await beats(sandbox)).at(-1).at > 3000)
  } finally {
    await Promise.all([lab('start', 'kubernetes'), lab('start', 'postgres')])
  }
  await whole()
  const after = await record(sandbox)
  assert.deepEqual([after.node, after.generation, await recall(sandbox)], [node, 1, word])
})
