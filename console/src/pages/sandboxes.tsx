import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import { type Api, list, route, send } from '../api'
import { nameOf, size } from '../format'
import { useLoad } from '../live'
import { PauseOrResume, openSandbox } from '../sandbox/controls'
import { Ask, type Entered, Field } from '../ui/actions'
import { Await, Badge, Header, Labels, Table, Time, rowsAtOnce } from '../ui/parts'

async function create(entered: Entered): Promise<void> {
  openSandbox(await send<Api['Sandbox']>('POST', '/sandboxes', {
    name: entered.text('name').trim() || undefined,
    template: entered.text('template').trim() || undefined,
    cpus: entered.number('cpus'),
    memory_mib: entered.number('memory'),
    network: { egress: { default: entered.text('egress') } },
  }))
}

function TemplateNames(): VNode {
  const { value } = useLoad(() => list<Api['Template']>('/templates', {}, rowsAtOnce), [])
  return <datalist id="templates">{value?.map(({ name }) => <option value={name} />)}</datalist>
}

function matches(sandbox: Api['Sandbox'], search: string): boolean {
  const labels = Object.entries(sandbox.labels ?? {}).map((pair) => pair.join('='))
  return [sandbox.id, sandbox.name, sandbox.template, ...labels].some((text) => text?.toLowerCase().includes(search))
}

export function Sandboxes(): VNode {
  const [state, setState] = useState('')
  const [search, setSearch] = useState('')
  const [wanted, setWanted] = useState(rowsAtOnce)
  const enough = search ? Infinity : wanted
  const loaded = useLoad(() => list<Api['Sandbox']>('/sandboxes', { state }, enough), [state, enough], { events: 'any' })
  return (
    <>
      <Header title="Sandboxes">
        <input type="search" aria-label="Search" placeholder="Name, template or label" onInput={(event) => setSearch(event.currentTarget.value.trim().toLowerCase())} />
        <select aria-label="State" onChange={(event) => setState(event.currentTarget.value)}>
          <option value="">All but ended</option>
          {['running', 'frozen', 'suspended', 'ended'].map((name) => <option>{name}</option>)}
        </select>
        <Ask label="New sandbox" title="New sandbox" verb="Create" tone="primary" run={create}>
          <Field label="Name" name="name" placeholder="optional" />
          <Field label="Template" name="template" placeholder="base" list="templates" />
          <TemplateNames />
          <Field label="CPUs" name="cpus" type="number" min={1} placeholder="the template's" />
          <Field label="Memory in MiB" name="memory" type="number" min={1} placeholder="the template's" />
          <label>
            Outbound network
            <select name="egress"><option value="allow">The public internet</option><option value="deny">Nothing until it is allowed</option></select>
          </label>
        </Ask>
      </Header>
      <Await loaded={loaded}>
        {(sandboxes) => (
          <Table
            rows={sandboxes.filter((sandbox) => matches(sandbox, search))}
            id={(sandbox) => sandbox.id}
            shown={[wanted, setWanted]}
            empty={search || state ? 'No sandbox matches.' : 'No sandboxes yet. Those that you make here, with the CLI or with an SDK appear at once.'}
            columns={{
              Name: (sandbox) => <a href={route`#/sandboxes/${sandbox.id}`}>{nameOf(sandbox)}</a>,
              State: (sandbox) => <Badge of={sandbox.state} />,
              Template: (sandbox) => sandbox.template,
              Size: size,
              Labels: (sandbox) => <Labels of={sandbox.labels} />,
              Created: (sandbox) => <Time at={sandbox.created_at} />,
            }}
            actions={(sandbox) => <PauseOrResume sandbox={sandbox} />}
          />
        )}
      </Await>
    </>
  )
}
