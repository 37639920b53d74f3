import type { VNode } from 'preact'
import { type Api, list, route, send } from '../api'
import { split } from '../format'
import { useLoad } from '../live'
import { Ask, type Entered, Field } from '../ui/actions'
import { Await, Badge, Chips, Header, Table, Time } from '../ui/parts'

async function build(entered: Entered): Promise<void> {
  const started = await send<Api['Build']>('POST', route`/templates/${entered.text('name').trim()}/builds`, {
    dockerfile: entered.text('dockerfile'), tags: split(entered.text('tags')), start_command: entered.text('start') || undefined,
  })
  location.hash = route`/templates/${started.template_id}/${started.id}`
}

export function NewBuild({ name }: { name?: string }): VNode {
  return (
    <Ask label="New build" title="Build a template" verb="Build" tone="primary" run={build}>
      <Field label="Name" name="name" defaultValue={name} required />
      <label>Dockerfile<textarea name="dockerfile" class="mono" rows={8} spellcheck={false} required placeholder={'FROM base\nRUN pip install pytest'} /></label>
      <Field label="Tags" name="tags" placeholder="default" />
      <Field label="Start command" name="start" placeholder="optional" />
      <p class="muted">To COPY files in, build with the CLI.</p>
    </Ask>
  )
}

export function Templates(): VNode {
  const loaded = useLoad(() => list<Api['Template']>('/templates'), [], { every: 5000 })
  return (
    <>
      <Header title="Templates"><NewBuild /></Header>
      <Await loaded={loaded}>
        {(templates) => (
          <Table
            rows={templates}
            id={(template) => template.id}
            empty="There are no templates yet."
            columns={{
              'Name': (template) => <><a href={route`#/templates/${template.id}`}>{template.name}</a> {template.built_in && <Badge of="built_in" />}</>,
              'Tags': (template) => <Chips of={template.tags.map((tag) => tag.name)} />,
              'Warm pools': (template) => <Chips of={template.pools.map((pool) => `${pool.tag ?? 'default'}: ${pool.min ?? 0} to ${pool.max}`)} />,
              'Created': (template) => <Time at={template.created_at} />,
            }}
          />
        )}
      </Await>
    </>
  )
}
