//! The report: one HTML file that draws itself from embedded data.

use std::io::{self, Write};

use crate::{MARK, figures};

/// The scripts that need a browser, in the order that they run.
const VIEW_SCRIPTS: [&str; 4] = [
    include_str!("elements.js"),
    include_str!("pointer.js"),
    include_str!("views.js"),
    include_str!("main.js"),
];

/// Writes the page. `data` is the JSON of a run.
pub fn write_page(data: &str, out: &mut dyn Write) -> io::Result<()> {
    // Escaping `<` keeps a name such as `</script>` from ending the element that holds the data.
    let data = data.replace('<', "\\u003c");
    let body = include_str!("page.html");
    let script = [
        include_str!("host.js"),
        &figures::SCRIPTS.concat(),
        &VIEW_SCRIPTS.concat(),
    ]
    .concat();
    write!(
        out,
        "<!doctype html>{MARK}\n{body}<script id=\"data\" type=\"application/json\">{data}</script>\n<script>{script}</script>\n"
    )
}
