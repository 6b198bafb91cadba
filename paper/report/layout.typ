// Sets the blocks of document.py. It uses no package, so it builds offline.

#let report = json("report.json")
#set document(title: report.title)
#set page(paper: "a4", margin: (x: 1.9cm, y: 2cm), numbering: "1")
#set text(size: 10pt, lang: "en")
#set par(justify: true)
#show heading: set block(above: 1.4em, below: 0.8em)

#let quiet = luma(105)
#let colours = (supported: rgb("#1b6e3c"), contradicted: rgb("#a8231c"), "cannot tell": quiet)
#let verdict(name) = text(fill: colours.at(name), weight: "bold", name)

#let rows-table(item) = {
  let count = item.header.len()
  let body = ()
  let previous = none
  for row in item.rows {
    // A first column that repeats names a group of rows, and is shown once.
    let grouped = item.labels > 1 and item.labels < 3
    let repeats = grouped and row.first() == previous
    if grouped and not repeats and previous != none { body.push(table.hline(stroke: 0.3pt + quiet)) }
    previous = row.first()
    for (at, entry) in row.enumerate() {
      if at == 0 and repeats { body.push([]) } else if at == row.len() - 1 and row.len() < count {
        body.push(table.cell(colspan: count - at, align: center, text(fill: quiet, emph(entry))))
      } else { body.push(entry) }
    }
  }
  set text(size: 8.5pt, number-width: "tabular")
  set par(justify: false)
  block(breakable: item.rows.len() > 16, width: 100%, align(center, table(
    columns: count,
    stroke: none,
    inset: (x: 4pt, y: 2.6pt),
    align: (x, y) => bottom + if x < item.labels { left } else { right },
    table.header(table.hline(), ..item.header.map(strong), table.hline(stroke: 0.5pt)),
    ..body,
    table.hline(),
  )))
}

#let claim(item) = block(
  breakable: false,
  stroke: (left: 2pt + colours.at(item.verdict)),
  inset: (left: 7pt, y: 2pt),
)[
  #emph(item.text) #h(0.4em) #verdict(item.verdict) \
  #text(size: 8.5pt, fill: quiet)[Comparisons: #item.tally. #if item.examples != "" [#item.examples.]]
]

#let summary = {
  let body = ()
  for item in report.blocks {
    if item.kind == "heading" and item.level == 1 { body.push((item.text,)) }
    if item.kind == "claim" { body.last().push(item) }
  }
  set text(size: 9pt)
  set par(justify: false)
  table(
    columns: (1fr, auto, auto),
    stroke: none,
    inset: (x: 4pt, y: 2.6pt),
    ..for (title, ..claims) in body.filter(part => part.len() > 1) {
      (table.hline(stroke: 0.5pt), table.cell(colspan: 3, strong(title)))
      for item in claims { (item.text, verdict(item.verdict), text(size: 8pt, fill: quiet, item.tally)) }
    },
    table.hline(stroke: 0.5pt),
  )
}

#align(center, text(size: 17pt, weight: "bold", report.title))

#for item in report.blocks {
  if item.kind == "heading" {
    heading(level: item.level, item.text)
  } else if item.kind == "text" { block(sticky: item.text.len() < 500, par(item.text)) } else if item.kind == "table" {
    rows-table(item)
  } else if item.kind == "claim" { claim(item) } else if item.kind == "summary" { summary } else {
    figure(image(item.file), caption: text(size: 9pt, item.text), numbering: none)
  }
}
