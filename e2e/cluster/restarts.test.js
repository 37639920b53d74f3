import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { eventually } from '../support.js'
import { createWorker, isolateTests, lab, nodeOf, recall, record } from './lab.js'

isolateTests()

test('a node restarts, slowly, and its sandboxes and commands carry on', async (t) => {
  const { sandbox, word } = await createWorker(t)
  const node = await nodeOf(sandbox)
  const command = await sandbox.commands.run('echo before; until test -e enough; do sleep 0.05; done; echo after', { background: true, timeoutMs: 0 })
  await lab('stop', node)
  const waiting = sandbox.files.write('enough', '')
  await sleep(16_000) // Longer than --node-timeout.
  await lab('start', node)
  await waiting
  assert.equal((await command.wait()).stdout, 'before\nafter\n')
  const after = await record(sandbox)
  assert.deepEqual([after.node, after.generation, await recall(sandbox)], [node, 1, word])
})

test('a node that is killed adopts its sandboxes', async (t) => {
  const { sandbox, word } = await createWorker(t)
  const node = await nodeOf(sandbox)
  await lab('kill', node)
  await lab('start', node)
  assert.deepEqual([await recall(sandbox), await nodeOf(sandbox)], [word, node])
})

test('where sandboxes cannot outlive their pod, they are suspended first and resumed after', async (t) => {
  const { sandbox, word } = await createWorker(t)
  const node = await nodeOf(sandbox)
  await lab('start-with', `${node} --on-stop suspend`)
  await lab('stop', node)
  assert.deepEqual([await lab('machines', node), (await record(sandbox)).state], [[], 'suspended'])
  await lab('start', node)
  await eventually('the resume', async () => (await record(sandbox)).state === 'running')
  assert.deepEqual([await recall(sandbox), (await record(sandbox)).generation], [word, 1])
})
