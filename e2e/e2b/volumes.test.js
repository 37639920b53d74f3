import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { test } from 'node:test'
import { InvalidArgumentError, Sandbox, Volume, VolumeNotFoundError, VolumePathNotFoundError } from 'e2b'
import { createSandbox, output } from '../support.js'
import { api } from './http.js'

test('a volume is filled and read with no sandbox', async () => {
  const volume = await Volume.create(`data-${randomUUID()}`)
  assert.ok((await Volume.list()).some((each) => each.volumeId === volume.volumeId))
  await assert.rejects(Volume.create(volume.name), /already exists/)
  await assert.rejects(Volume.create('no/slash'), /not a valid volume name/)

  await assert.rejects(volume.makeDir('/a/b'), VolumePathNotFoundError)
  assert.equal((await volume.makeDir('/a/b', { force: true, mode: 0o750 })).mode, 0o750)
  const written = await volume.writeFile('/a/b/file', 'first', { uid: 7, gid: 8, mode: 0o600 })
  assert.deepEqual([written.path, written.type, written.size, written.uid, written.gid, written.mode], ['/a/b/file', 'file', 5, 7, 8, 0o600])
  await assert.rejects(volume.writeFile('/a/b/file', 'second', { force: false }), /exists already/)
  await volume.writeFile('/a/b/file', 'second', { force: true })

  const again = await Volume.connect(volume.volumeId)
  assert.equal(await again.readFile('/a/b/file'), 'second')
  assert.equal((await again.updateMetadata('/a/b/file', { mode: 0o644 })).uid, 7)
  assert.deepEqual((await again.list('/', { depth: 2 })).map((entry) => [entry.path, entry.type]), [['/a', 'directory'], ['/a/b', 'directory']])
  await again.remove('/a')
  assert.equal(await again.exists('/a'), false)

  assert.deepEqual([await Volume.destroy(volume.volumeId), await Volume.destroy(volume.volumeId)], [true, false])
  await assert.rejects(Volume.getInfo(volume.volumeId), VolumeNotFoundError)
})

test("a volume's token opens no other volume, and no link leads out of it", async (t) => {
  const [volume, other] = [await Volume.create(`data-${randomUUID()}`), await Volume.create(`data-${randomUUID()}`)]
  const refused = await api('GET', `/volumecontent/${volume.volumeId}/dir?path=/`, undefined, { Authorization: `Bearer ${other.token}` })
  assert.deepEqual([refused.status, refused.body.code], [401, 'unauthenticated'])

  await volume.writeFile('/from-api', 'hello')
  const sandbox = await createSandbox(t, { volumeMounts: { '/mnt/data': volume } })
  assert.deepEqual((await Sandbox.getInfo(sandbox.sandboxId)).volumeMounts, [{ name: volume.name, path: '/mnt/data' }])
  assert.equal(await output(sandbox, 'cd /mnt/data; ln -s from-api inner; ln -s /etc/passwd absolute; ln -s ../../../.. up; cat inner'), 'hello')
  await sandbox.files.write('/mnt/data/from-sandbox', 'world')
  assert.deepEqual([await volume.readFile('/inner'), await volume.readFile('/from-sandbox')], ['hello', 'world'])
  for (const path of ['/absolute', '/up/admin.key', '/../incoming']) {
    await assert.rejects(volume.readFile(path), /outside the volume/)
  }
  await assert.rejects(volume.writeFile('/up/planted', ''), /outside the volume/)

  await assert.rejects(sandbox.files.watchDir('/mnt/data', () => {}), InvalidArgumentError)
  await (await sandbox.files.watchDir('/mnt/data', () => {}, { allowNetworkMounts: true })).stop()
  await assert.rejects(Volume.destroy(volume.volumeId), /is mounted/)
})
