//! Text tables in the many forms that people save them in, and the errors for those that cannot be read.

use repsim_core::Source;

use super::TablePurpose;
use crate::node::{Node, Numbers};
use crate::notices::Notices;

#[derive(Debug, PartialEq)]
struct Table {
    width: usize,
    /// Row by row.
    values: Vec<f64>,
}

struct Parsed {
    /// The first array, or why there is none.
    table: Result<Table, String>,
    warnings: String,
}

fn parse(bytes: &[u8]) -> Parsed {
    parse_for(bytes, TablePurpose::default())
}

fn parse_for(bytes: &[u8], purpose: TablePurpose) -> Parsed {
    let mut notices = Notices::default();
    let table = match super::read("table".as_ref(), bytes, purpose, &mut notices) {
        Ok(node) => first_table(node),
        Err(cause) => Err(cause.to_string()),
    };
    Parsed {
        table,
        warnings: notices.warnings().iter().map(ToString::to_string).collect(),
    }
}

fn first_table(node: Node) -> Result<Table, String> {
    match node.leaves("").remove(0).node {
        Node::Numbers(Numbers { array, .. }) => Ok(Table {
            width: array.features(),
            values: array.read_f64(0..array.samples()).unwrap(),
        }),
        Node::Skipped(skipped) => Err(skipped.cause),
        _ => unreachable!(),
    }
}

#[test]
fn tables_as_people_save_them_give_the_clean_values() {
    let saved = [
        "0.5,-1.25,3.0\n2.5,0.001,-4.5\n7.5,8.25,9.5\n",
        "0,1,2\n0.5,-1.25,3.0\n2.5,0.001,-4.5\n7.5,8.25,9.5",
        ",0,1,2\n0,0.5,-1.25,3.0\n1,2.5,0.001,-4.5\n2,7.5,8.25,9.5\n",
        "0,1,2,label\n0.5,-1.25,3.0,7\n2.5,0.001,-4.5,2\n7.5,8.25,9.5,7\n",
        "word,0,1,2\n\"a, b\",0.5,-1.25,3.0\nthe dog,2.5,0.001,-4.5\n=1+1,7.5,8.25,9.5\n",
        "0,0.5,-1.25,3.0\n1,2.5,0.001,-4.5\n2,7.5,8.25,9.5\n",
        "# made by savetxt\n5.0e-01 -1.25e+00 3.0e+00\n2.5e+00 1.0e-03 -4.5e+00\n7.5e+00 8.25e+00 9.5e+00\n",
        "  0.5  -1.25  3.0\n  2.5  0.001 -4.5\n  7.5   8.25  9.5\n",
        "\"V1\" \"V2\" \"V3\"\n\"1\" 0.5 -1.25 3\n\"2\" 2.5 0.001 -4.5\n\"3\" 7.5 8.25 9.5\n",
        "\"\";\"V1\";\"V2\";\"V3\"\n\"1\";0,5;-1,25;3\n\"2\";2,5;1e-03;-4,5\n\"3\";7,5;8,25;9,5\n",
        "\u{feff}sep=;\r\nLayer 3, run 2;;\r\n;;\r\na;b;c\r\n0,5;-1,25;3\r\n;;\r\n2,5;0,001;-4,5\r\n7,5;8,25;9,5\r\n;;\r\n",
        "Activations\n\nid\ta\tb\tc\t\n17\t0.5\t−1.25\t3\t\n4\t2.5\t0.001\t-4.5\t\n9\t7.5\t8.25\t9.5\t\n",
        ",0.0,1.0,2.0\n0.0,0.5,-1.25,3.0\n1.0,2.5,0.001,-4.5\n2.0,7.5,8.25,9.5\n",
        "Stimulus,Values,,\nword,a,b,c\nx,0.5,-1.25,3.0\ny,2.5,0.001,-4.5\nz,7.5,8.25,9.5\n",
        ",-0.1,0.05,0.3\n0,0.5,-1.25,3.0\n1,2.5,0.001,-4.5\n2,7.5,8.25,9.5\n",
        "stimulus,100,150,300\ncat,0.5,-1.25,3.0\ndog,2.5,0.001,-4.5\nowl,7.5,8.25,9.5\n",
        "roi,V1,V1,IT\nunit,0,1,0\nid,,,\ncat,0.5,-1.25,3.0\ndog,2.5,0.001,-4.5\nowl,7.5,8.25,9.5\n",
        "roi,V1,V1,IT\ntime,0.1,0.2,0.1\n0,0.5,-1.25,3.0\n1,2.5,0.001,-4.5\n2,7.5,8.25,9.5\n",
        "V1,V1,IT\n0,1,0\n0.5,-1.25,3.0\n2.5,0.001,-4.5\n7.5,8.25,9.5\n",
        "a,outside,b,c,nsdId\n0.5,,-1.25,3.0,901\n2.5,NaN,0.001,-4.5,17\n7.5,,8.25,9.5,4\n",
        ",n,embedding\n0,7,\"[0.5, -1.25, 3.0]\"\n1,3,\"[2.5, 0.001, -4.5]\"\n2,9,\"[7.5, 8.25, 9.5]\"\n",
        "text,v\na b,\"[ 0.5  -1.25\n  3.  ]\"\nc,[ 2.5e+00  1.0e-03 -4.5e+00]\nd,[7.5  8.25 9.5 ]\n",
        "w\tv\na\t0.5,-1.25,3.0\nb\t2.5,0.001,-4.5\nc\t7.5,8.25,9.5\n",
        "a,b,c,imageID\nmV,mV,mV,-\n0.5,-1.25,3.0,17\n2.5,0.001,-4.5,4\n7.5,8.25,9.5,9\n",
        "[0.5, -1.25, 3.0]\n[2.5, 0.001, -4.5]\n[7.5, 8.25, 9.5]\n",
        "v\n\"tensor([0.5, -1.25, 3.0], device='cuda:0')\"\n\"tensor([2.5, 0.001, -4.5])\"\n\"tensor([7.5, 8.25, 9.5])\"\n",
        "3 3\n# 0.5 -1.25 3.0 \n\" 2.5 0.001 -4.5 \n1990 7.5 8.25 9.5 \n",
        "token,a,b,c\n##ing,0.5,-1.25,3.0\n#tag,2.5,0.001,-4.5\nthe,7.5,8.25,9.5\n",
        "a, b, c\r0.5, -1.25, 3.0\r2.5, 0.001, -4.5\r7.5, 8.25, 9.5\r",
    ];
    let utf_16: Vec<u8> = format!("\u{feff}{}", saved[2])
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in saved.map(str::as_bytes).into_iter().chain([&utf_16[..]]) {
        let text = String::from_utf8_lossy(bytes);
        let values = vec![0.5, -1.25, 3.0, 2.5, 0.001, -4.5, 7.5, 8.25, 9.5];
        let parsed = parse(bytes);
        assert_eq!(parsed.table, Ok(Table { width: 3, values }), "{text}");
        assert_eq!(parsed.warnings, "", "{text}");
    }
}

#[test]
fn missing_values_keep_their_row() {
    let table = parse(b"1.5,2.5\n#N/A,3.5\n,4.5\n5.5,NA\n6.5,7.5\n")
        .table
        .unwrap();
    assert_eq!(
        table
            .values
            .iter()
            .map(|value| value.is_nan())
            .collect::<Vec<_>>(),
        [0, 0, 1, 0, 1, 0, 0, 1, 0, 0].map(|nan| nan == 1)
    );
}

#[test]
fn what_is_ambiguous_or_broken_names_its_cause() {
    let cases = [
        (
            "0,1,2\n5,3,9\n4,4,1\n7,0,2\n",
            "line 1: it counts up like pandas' header",
        ),
        ("1.5,2.5,3\n0.5,1.5,0\n2.5,0.5,3\n", "column 3 holds integers"),
        ("1,234\t5\n2,500\t6\n7\t8\n", "decimals or thousands"),
        (
            "a,1.5,2.5\nb,1.0,1.0\nTotal,2.5,3.5\n",
            "line 3: the last row is labelled",
        ),
        ("4 2\na 0.5 1.5\nb 2.5 0.5\n", "promises 4 words"),
        ("v,n\n[0.5 ... 1.5],1\n[0.1 ... 1.2],2\n", "cut short"),
        ("The cat sat.\nA dog barked at 3 cats.\nIt rained.\n", "no table"),
        ("1,5;2.5\n2,5;3,5\n", "one decimal mark"),
        (
            "1.5,2.5,0.5\n\n1.5,oops,0.5\n3.5,4.5,0.5\n1.5,2.5,0.5\n5.5,6.5,0.5\n",
            "line 3: 'oops' in column 2",
        ),
        ("1.5,oops,0.5\n3.5,4.5,0.5\n1.5,2.5,0.5\n", "line 1: 'oops'"),
        (
            "1.5,2.5,0.5\n3.5,4.5,0.5\n1.5,2.5,0.5\n3.5,4.5,0.5\n3.5,4.5,0.5\n1.5,2.",
            "line 6: it has 2 fields",
        ),
    ];
    for (text, cause) in cases {
        let table = parse(text.as_bytes()).table;
        assert!(
            table.as_ref().is_err_and(|error| error.contains(cause)),
            "{text}: {table:?}"
        );
    }
}

#[test]
fn thousands_separators_are_read() {
    let german = parse(b"a;b;c\n0,5;1.234,5;1,5\n2,5;2.000,5;3,5\n4,5;3.000,5;5,5\n");
    let values = vec![0.5, 1234.5, 1.5, 2.5, 2000.5, 3.5, 4.5, 3000.5, 5.5];
    assert_eq!(german.table, Ok(Table { width: 3, values }));

    let saved = [
        "a,b\n\"1,234.5\",0.5\n\"-2,000\",1.5\n\"1,234,567\",2.5\n800,3.5\n",
        "a;b\n1.234,5;0,5\n-2.000,0;1,5\n1.234.567;2,5\n800;3,5\n",
        "a\tb\n1'234.5\t0.5\n-2'000\t1.5\n1'234'567\t2.5\n800\t3.5\n",
        "a;b\n1\u{202f}234,5;0,5\n-2\u{a0}000;1,5\n1\u{a0}234\u{a0}567;2,5\n800;3,5\n",
    ];
    for text in saved {
        let values = vec![1234.5, 0.5, -2000.0, 1.5, 1_234_567.0, 2.5, 800.0, 3.5];
        let parsed = parse(text.as_bytes());
        assert_eq!(parsed.table, Ok(Table { width: 2, values }), "{text}");
        assert_eq!(parsed.warnings, "", "{text}");
    }
}

#[test]
fn a_header_of_times_needs_no_index() {
    let parsed = parse(b"-0.1,0.0,0.1,0.2\n0.5,-1.25,3.0,1\n2.5,0.001,-4.5,1\n7.5,8.25,9.5,1.5\n");
    assert_eq!(parsed.table.unwrap().values.len(), 12);
    assert_eq!(parsed.warnings, "");
}

#[test]
fn a_doubtful_column_is_refused_until_the_axes_are_declared() {
    let cases = [
        (
            "a,b,rate\n0.5,1.5,12%\n2.5,0.5,7%\n1.5,0.1,9%\n",
            "column 'rate'",
            2,
        ),
        (
            "a,b,target\n0.5,1.5,0.1\n2.5,0.5,0.7\n1.5,0.1,0.9\n",
            "column 'target'",
            3,
        ),
        (
            "a,b,coco\n0.5,1.5,120\n2.5,0.5,7\n1.5,0.1,93\n",
            "column 'coco'",
            3,
        ),
        ("1.5,2.5,3\n0.5,1.5,0\n2.5,0.5,3\n", "column 3", 3),
    ];
    for (text, column, width) in cases {
        let refusal = parse(text.as_bytes()).table.unwrap_err();
        assert!(
            refusal.contains(column) && refusal.contains("⟦axes table=sample,feature⟧"),
            "{refusal}"
        );

        let declared = TablePurpose {
            is_declared: true,
            ..TablePurpose::default()
        };
        let parsed = parse_for(text.as_bytes(), declared);
        let is_left_out = width == 2;
        assert_eq!(parsed.table.unwrap().width, width, "{text}");
        assert_eq!(parsed.warnings.contains(column), is_left_out, "{text}");
    }
}
