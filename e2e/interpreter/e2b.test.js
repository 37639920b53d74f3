import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox } from '@e2b/code-interpreter'

// The first create may wait for the template's snapshot.
const { sandboxId } = await Sandbox.create({ requestTimeoutMs: 300_000 })
const sandbox = await Sandbox.connect(sandboxId)

test('text, tables and JSON', async () => {
  const printed = await sandbox.runCode('print("é😀" * 100_000); "quoted"')
  assert.equal(printed.logs.stdout.join(''), 'é😀'.repeat(100_000) + '\n')
  assert.equal(printed.text, 'quoted')
  const table = await sandbox.runCode('import pandas; pandas.DataFrame({"a": [1, None]})')
  assert.deepEqual(table.results[0].data, { a: [1, null] })
  assert.match(table.results[0].html ?? '', /<table/)
  assert.deepEqual((await sandbox.runCode('{"n": float("nan")}')).results[0].json, { n: null })
})

test('charts', async () => {
  const { results } = await sandbox.runCode(`
import matplotlib.pyplot as plt
_, (line, box, pie, bars) = plt.subplots(4)
line.plot([1, 2], [3, 4], label="rise"); line.set_xlabel("Time (s)")
box.boxplot([[1, 2, 3, 4, 100]], tick_labels=["spread"])
pie.pie([3, 1], labels=["most", "rest"])
bars.barh(["p", "q"], [5, 6])
plt.show()`)
  assert.ok(results[0].png)
  const [line, box, pie, bars] = results[0].chart?.elements ?? []
  assert.deepEqual([line.type, line.x_unit, line.elements], ['line', 's', [{ label: 'rise', points: [[1, 3], [2, 4]] }]])
  assert.deepEqual(box.elements, [{ label: 'spread', min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [100] }])
  assert.deepEqual(pie.elements[0], { label: 'most', angle: 270, radius: 1 })
  assert.deepEqual(bars.elements[1], { label: 'q', value: 6, group: 'Group 0' })
})

test('contexts', async () => {
  const context = await sandbox.createCodeContext({ language: 'bash', cwd: '/tmp' })
  assert.deepEqual((await sandbox.runCode('x=1; pwd', { context })).logs.stdout, ['/tmp\n'])
  await sandbox.restartCodeContext(context)
  assert.deepEqual((await sandbox.runCode('echo "<$x>"', { context })).logs.stdout, ['<>\n'])
  await sandbox.removeCodeContext(context)
  await assert.rejects(sandbox.runCode('pwd', { context, timeoutMs: 5000, requestTimeoutMs: 5000 }), { name: 'NotFoundError' })
})

test('a killed sandbox is reported as one', async () => {
  const running = sandbox.runCode('print(1, flush=True); __import__("time").sleep(600)', { onStdout: () => void sandbox.kill() })
  await assert.rejects(running, /sandbox was killed/)
})
