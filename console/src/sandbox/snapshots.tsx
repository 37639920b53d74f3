import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import { type Api, get, list, remove, route, send } from '../api'
import { bytes, nameOf } from '../format'
import { useLoad } from '../live'
import { Ask, type Entered, Field, notify } from '../ui/actions'
import { Await, Badge, Empty, Table, Time, Untrusted } from '../ui/parts'
import { type Props, openSandbox, pathOf } from './controls'

type Snapshot = Api['Snapshot']

/** The files that differ between a state, whose route is `path`, and an earlier one. */
function Diff({ path, earlier }: { path: string; earlier: Snapshot[] }): VNode {
  const [from, setFrom] = useState(earlier[0]?.id ?? '')
  const loaded = useLoad(() => get<Api['Diff']>(`${path}/diff`, { from }), [path, from], { version: 0 })
  return (
    <div class="diff">
      <label class="check">
        Changes since
        <select value={from} onChange={(event) => setFrom(event.currentTarget.value)}>
          {earlier.map((snapshot) => <option key={snapshot.id} value={snapshot.id}>{nameOf(snapshot)}</option>)}
          <option value="">the template</option>
        </select>
      </label>
      <Await loaded={loaded}>
        {({ changes }) => (
          <Table
            rows={changes}
            id={(change) => change.path}
            empty="No file differs."
            columns={{
              Change: (change) => <Badge of={change.change} />,
              Path: (change) => <Untrusted text={change.path + (change.type === 'directory' ? '/' : '')} />,
              Size: (change) => change.type === 'file' && bytes(change.size),
            }}
          />
        )}
      </Await>
    </div>
  )
}

function SnapshotActions({ sandbox, snapshot }: Props & { snapshot: Snapshot }): VNode {
  const name = nameOf(snapshot)
  async function rollBack(): Promise<void> {
    await send('POST', `${pathOf(sandbox)}/rollback`, { snapshot: snapshot.id })
    notify(`Rolled back to ${name}.`)
  }
  async function fork(entered: Entered): Promise<void> {
    const network = await get<Api['Network']>(`${pathOf(sandbox)}/network`)
    openSandbox(await send('POST', '/sandboxes', { snapshot: snapshot.id, name: entered.text('name').trim() || undefined, network }))
  }
  return (
    <>
      <Ask label="Roll back" title={`Roll back to ${name}?`} run={rollBack}>
        <p>Its files and processes return to that moment. To keep the present state too, take a checkpoint first.</p>
      </Ask>
      <Ask label="Fork" title={`Start a new sandbox from ${name}`} run={fork}>
        <Field label="Name" name="name" placeholder="optional" />
        <p class="muted">It gets this sandbox's present network settings.</p>
      </Ask>
      <Ask label="Delete" title={`Delete snapshot ${name}?`} tone="danger" run={() => remove(route`/snapshots/${snapshot.id}`)}>
        <p>Nothing can go back to it afterwards.</p>
      </Ask>
    </>
  )
}

export function Snapshots({ sandbox }: Props): VNode {
  const loaded = useLoad(() => list<Snapshot>('/snapshots', { sandbox: sandbox.id }), [sandbox.id], { events: sandbox.id })
  const [opened, setOpened] = useState('')
  const toggle = (id: string): VNode => <button aria-expanded={opened === id} onClick={() => setOpened(opened === id ? '' : id)}>Diff</button>
  return (
    <Await loaded={loaded}>
      {(snapshots) => (
        <>
          <ol class="timeline">
            {sandbox.state !== 'ended' && (
              <li class="card">
                <div class="bar"><b>Now</b><Badge of={sandbox.state} /><div class="actions">{toggle(sandbox.id)}</div></div>
                {opened === sandbox.id && <Diff key={sandbox.generation} path={pathOf(sandbox)} earlier={snapshots} />}
              </li>
            )}
            {snapshots.map((snapshot, index) => (
              <li class="card" key={snapshot.id}>
                <div class="bar">
                  <b>{nameOf(snapshot)}</b>
                  <Badge of={snapshot.kind} />
                  <span class="muted"><Time at={snapshot.created_at} /> · added {bytes(snapshot.added_bytes)}{snapshot.files_only && ' · files only'}</span>
                  <div class="actions">{toggle(snapshot.id)}<SnapshotActions sandbox={sandbox} snapshot={snapshot} /></div>
                </div>
                {opened === snapshot.id && <Diff path={route`/snapshots/${snapshot.id}`} earlier={snapshots.slice(index + 1)} />}
              </li>
            ))}
          </ol>
          {!snapshots.length && <Empty>There are no snapshots yet. Checkpoint takes one.</Empty>}
        </>
      )}
    </Await>
  )
}
