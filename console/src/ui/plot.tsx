import type { VNode } from 'preact'
import { useState } from 'preact/hooks'
import { clock } from '../format'

interface PlotProps {
  name: string
  /** Times in milliseconds with their values, oldest first. There is at least one. */
  points: [number, number][]
  max: number
  show: (value: number) => string
}

/** The top of the scale: max, halved up to four times while the peak still has room. */
function zoom(max: number, peak: number): number {
  return [16, 8, 4, 2].map((part) => max / part).find((top) => top >= 1.2 * peak) ?? max
}

/** A value over time. It reads out the newest point, or the one under the pointer. */
export function Plot({ name, points, max, show }: PlotProps): VNode {
  const [pointer, setPointer] = useState<number>()
  const newest = points[points.length - 1]
  const start = points[0][0]
  const x = (at: number): number => (100 * (at - start)) / (newest[0] - start || 1)
  const top = zoom(max, Math.max(...points.map(([, value]) => value)))
  const y = (value: number): number => 100 - 100 * Math.min(1, value / (top || 1))
  const line = `${points.map(([at, value]) => `${x(at)},${y(value)}`).join(' ')} 100,${y(newest[1])}`
  const [at, value] = pointer === undefined ? newest : (points.find((point) => x(point[0]) >= pointer) ?? newest)
  function point(event: PointerEvent): void {
    const box = (event.currentTarget as Element).getBoundingClientRect()
    setPointer((100 * (event.clientX - box.left)) / box.width)
  }
  return (
    <figure class="card gauge">
      <figcaption class="muted">
        <span>{name}</span>
        <span><b>{show(value)}</b> {pointer === undefined ? `of ${show(max)}` : `at ${clock(at)}`}</span>
      </figcaption>
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label={`${name} over time`} onPointerMove={point} onPointerLeave={() => setPointer(undefined)}>
        <path class="grid" d={`M0 0H100M0 50H100M0 100H100${pointer === undefined ? '' : `M${x(at)} 0V100`}`} />
        <polygon points={`0,100 ${line} 100,100`} />
        <polyline points={line} />
      </svg>
      <div class="axis muted"><span>{clock(start)}</span><span>0 to {show(top)}</span><span>{clock(newest[0])}</span></div>
    </figure>
  )
}
