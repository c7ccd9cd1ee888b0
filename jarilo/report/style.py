"""The report's style sheet."""

# Each is clear on both backgrounds.
COLOURS = ("#2f7ed8", "#e8772e", "#1fa37a", "#c9509f", "#8a6fdf", "#b39a12", "#1aa7c4", "#8b8f98")

STYLE = """
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1c2128; --faint: #5d6673;
  --rule: #dfe3e8; --wrong: #c0392b }
@media (prefers-color-scheme: dark) {
  :root { --page: #14171c; --card: #1e232b; --ink: #e6e9ee; --faint: #9ba5b3; --rule: #343b46;
    --wrong: #ff8a7a }
}
body { max-width: 1280px; margin: auto; padding: 8px 16px 32px; background: var(--page);
  color: var(--ink); font: 14px/1.4 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 12px 0 } h2 { font-size: 18px; margin: 28px 0 0 }
h3 { font-size: 14px; margin: 0 0 8px } a { color: inherit }
.note { color: var(--faint); font-size: 12px; margin: 6px 0 0 } .wrong { color: var(--wrong) }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(340px, 100%), 1fr));
  grid-auto-flow: dense; gap: 12px; margin-top: 12px }
figure, body > .scroll { margin: 0; padding: 12px; min-width: 0; background: var(--card);
  border: 1px solid var(--rule); border-radius: 8px }
.shared { grid-template-columns: repeat(auto-fit, minmax(min(290px, 100%), 1fr)) }
.shared svg, .tall svg { max-width: 440px } .tall .scroll { max-height: 820px }
@media (min-width: 760px) { .double { grid-column: span 2 } }
@media (min-width: 1100px) { .tall { grid-column: 3; grid-row: 1 / span 2 } }
.scroll { overflow: auto }
table { border-collapse: collapse; width: 100%; font-size: 13px; white-space: nowrap }
th, td { padding: 3px 16px 3px 0; text-align: left; font-variant-numeric: tabular-nums }
th { color: var(--faint); font-weight: 500 } td { border-top: 1px solid var(--rule) }
.swatch { display: inline-block; width: .75em; height: .75em; margin-right: .45em;
  border-radius: 50% }
.stroke { display: inline-block; width: 22px; margin: 0 5px 3px 10px; border-top: 2px solid }
.stroke.dashed { border-top-style: dashed } .stroke.dotted { border-top-style: dotted }
.bars { display: grid; grid-template-columns: fit-content(45%) minmax(15%, 1fr) max-content;
  gap: 4px 8px; align-items: center; font-size: 12px }
.bars i { display: block; height: 12px; min-width: 1px; border-radius: 2px }
img { display: block; width: 100%; image-rendering: pixelated; border-radius: 2px }
.matrix img { height: 280px }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(72px, 1fr)); gap: 8px;
  font-size: 11px; line-height: 1.25 }
.gallery.small { grid-template-columns: repeat(8, 1fr); gap: 4px }
.gallery span { display: block } .gallery div img { margin-bottom: 2px }
svg { display: block; width: 100% }
svg text { fill: var(--faint) !important; font-family: system-ui, sans-serif !important }
.confusion { font-size: 10px } .confusion th { padding: 2px 4px; text-align: right }
.confusion td { height: 26px; padding: 0 2px; text-align: center; border: 1px solid var(--rule) }
.confusion tr:first-child th { vertical-align: bottom; text-align: center; padding: 4px 0 }
.confusion tr:first-child span { writing-mode: sideways-lr }
"""
