import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox } from 'e2b'
import { output } from '../support.js'

test('the SDK uses a paused sandbox that the native API made', async () => {
  const sandbox = await Sandbox.connect(process.env.SANDBOX_ID)
  assert.equal(await output(sandbox, 'hostname'), process.env.SANDBOX_ID)
  assert.ok(sandbox.trafficAccessToken, 'its ports are private')
  assert.ok((await sandbox.getInfo()).endAt > new Date('2100-01-01'))
})
