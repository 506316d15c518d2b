use repsim_core::Source;

use super::Purpose;
use crate::node::Node;
use crate::notices::Notices;

/// The table's width and values, and its warnings.
fn parse(bytes: &[u8]) -> (Result<(usize, Vec<f64>), String>, String) {
    parse_for(bytes, Purpose::default())
}

fn parse_for(bytes: &[u8], purpose: Purpose) -> (Result<(usize, Vec<f64>), String>, String) {
    let mut notices = Notices::default();
    let node = super::read("table".as_ref(), bytes, purpose, &mut notices);
    let table =
        node.map_err(|cause| cause.to_string())
            .and_then(|node| match node.leaves("").remove(0).node {
                Node::Numbers(own) => Ok((
                    own.array.features(),
                    own.array.read_f64(0..own.array.samples()).unwrap(),
                )),
                Node::Unfit(unfit) => Err(unfit.cause),
                _ => unreachable!(),
            });
    (
        table,
        notices.warnings().iter().map(ToString::to_string).collect(),
    )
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
        let table = parse(bytes);
        assert_eq!(
            table,
            (
                Ok((3, vec![0.5, -1.25, 3.0, 2.5, 0.001, -4.5, 7.5, 8.25, 9.5])),
                String::new()
            ),
            "{}",
            String::from_utf8_lossy(bytes)
        );
    }
}

#[test]
fn missing_values_keep_their_row() {
    let table = parse(b"1.5,2.5\n#N/A,3.5\n,4.5\n5.5,NA\n6.5,7.5\n").0.unwrap();
    assert_eq!(
        table.1.iter().map(|value| value.is_nan()).collect::<Vec<_>>(),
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
        let found = parse(text.as_bytes()).0;
        assert!(
            found.as_ref().is_err_and(|found| found.contains(cause)),
            "{text}: {found:?}"
        );
    }
}

#[test]
fn thousands_separators_are_read() {
    let german = parse(b"a;b;c\n0,5;1.234,5;1,5\n2,5;2.000,5;3,5\n4,5;3.000,5;5,5\n").0;
    assert_eq!(
        german,
        Ok((3, vec![0.5, 1234.5, 1.5, 2.5, 2000.5, 3.5, 4.5, 3000.5, 5.5]))
    );
    let saved = [
        "a,b\n\"1,234.5\",0.5\n\"-2,000\",1.5\n\"1,234,567\",2.5\n800,3.5\n",
        "a;b\n1.234,5;0,5\n-2.000,0;1,5\n1.234.567;2,5\n800;3,5\n",
        "a\tb\n1'234.5\t0.5\n-2'000\t1.5\n1'234'567\t2.5\n800\t3.5\n",
        "a;b\n1\u{202f}234,5;0,5\n-2\u{a0}000;1,5\n1\u{a0}234\u{a0}567;2,5\n800;3,5\n",
    ];
    for text in saved {
        let values = vec![1234.5, 0.5, -2000.0, 1.5, 1_234_567.0, 2.5, 800.0, 3.5];
        assert_eq!(parse(text.as_bytes()), (Ok((2, values)), String::new()), "{text}");
    }
}

#[test]
fn a_header_of_times_needs_no_index() {
    let (table, warnings) = parse(b"-0.1,0.0,0.1,0.2\n0.5,-1.25,3.0,1\n2.5,0.001,-4.5,1\n7.5,8.25,9.5,1.5\n");
    assert_eq!((table.unwrap().1.len(), &*warnings), (12, ""));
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
        let refusal = parse(text.as_bytes()).0.unwrap_err();
        assert!(
            refusal.contains(column) && refusal.contains("⟦axes table=sample,feature⟧"),
            "{refusal}"
        );
        let (table, warnings) = parse_for(
            text.as_bytes(),
            Purpose {
                is_declared: true,
                ..Purpose::default()
            },
        );
        assert_eq!(
            (table.unwrap().0, warnings.contains(column)),
            (width, width == 2),
            "{text}"
        );
    }
}
