//! Newtypes, enums, flags and text, and the records of layouts that change.

use bluebell_layouts::{Flag, Layout, Record, Text, TextError, layout};

layout! {
    /// Documented.
    #[derive(Eq, Hash, Default)]
    pub struct OrderId(pub u64);
    /// Documented.
    pub enum Side: u8 {
        /// Documented.
        Buy = 1,
        /// Documented.
        Sell = 2,
    }
    enum Sign: i16 { Minus = -1 }
    struct Typed { id: OrderId, symbol: Text<6>, side: Side, is_hidden: Flag }
    struct Bare { id: u64, symbol: [u8; 6], side: u8, is_hidden: u8 }
}

#[test]
fn named_types_have_the_bytes_and_the_fingerprints_of_what_they_wrap() {
    let typed = Typed {
        id: OrderId(7),
        symbol: "ACME".parse().unwrap(),
        side: Side::Sell,
        is_hidden: true.into(),
    };
    assert_eq!(typed.bytes(), Bare { id: 7, symbol: *b"ACME\0\0", side: 2, is_hidden: 1 }.bytes());
    assert_eq!((Typed::FINGERPRINT, OrderId::FINGERPRINT), (Bare::FINGERPRINT, u64::FINGERPRINT));
    assert_eq!(
        format!("{typed:?}"),
        r#"Typed { id: OrderId(7), symbol: "ACME", side: Sell, is_hidden: true }"#
    );
    assert_eq!(Sign::Minus.bytes(), [0xff; 2]);
}

#[test]
fn a_value_with_no_name_survives_and_can_be_matched() {
    let describe = |byte: u8| match Side::split_from(&[byte]).unwrap().0 {
        Side::Buy => "buy".into(),
        Side::Sell => "sell".into(),
        other @ Side(value) => format!("{value} {other:?} {:?} {:?}", other.name(), other.bytes()),
    };
    assert_eq!([1, 2, 9].map(describe), ["buy", "sell", "9 Side(9) None [9]"]);
    assert_eq!(Side::Buy.name(), Some("Buy"));
    assert_eq!(Flag::split_from(&[200]).unwrap().0, Flag::new(true));
    assert!(!Flag::zeroed().get());
}

#[test]
fn text_is_never_cut_and_a_peers_is_checked() {
    assert_eq!(Text::<4>::new("çé").unwrap().as_str(), Ok("çé"));
    assert_eq!(Text::<3>::new("çé"), Err(TextError::TooLong { len: 4, max: 3 }));
    assert_eq!(Text::<4>::new("a\0b"), Err(TextError::Nul { at: 1 }));
    let sent = |bytes: &[u8; 4]| Text::<4>::split_from(bytes).unwrap().0;
    assert_eq!(sent(b"ab\0x"), sent(b"ab\0y"));
    assert!(sent(b"a\xffb\0").as_str().is_err());
    let printed = [b"a\xffb\0", b"\x1b[J\0", b"ab\0\0"].map(|bytes| format!("{:3}|", sent(bytes)));
    assert_eq!(printed, ["a\\xffb|", "\\u{1b}[J|", "ab |"]);
}

mod first {
    bluebell_layouts::layout! {
        pub struct Order { id: u64, pad: u32, reserved: [u8; 4] }
        pub enum Request { New(Order) = 1 }
    }
}

mod third {
    bluebell_layouts::layout! {
        pub struct Order {
            #[was(id)]
            /// Attributes come in any order.
            number: super::OrderId,
            #[since(2, within = pad: u32)]
            venue: u32,
            #[since(3, within = reserved, default = super::Side::Buy)]
            side: super::Side,
            reserved: [u8; 3],
            #[since(3)]
            expiry: u64,
        }
        pub enum Request { New(Order) = 1, Cancel(super::OrderId) = 2 }
    }
}

#[test]
fn a_record_has_an_entry_for_each_version_of_each_kind() {
    let entry = |version| third::Order::DESCRIPTION.at(version).fingerprint();
    assert_eq!((entry(1), third::Order::DESCRIPTION.version()), (first::Order::FINGERPRINT, 3));
    let (first, second, third, id) =
        (entry(1), entry(2), third::Order::FINGERPRINT, u64::FINGERPRINT);
    let expected = format!(
        "\
Request::New = 1, Order: 16 bytes, line 64, fingerprint {first:016x}
     0  id: u64 (OrderId)
     8  pad: u32
    12  reserved: [u8; 4]

Request::New = 1, Order: 16 bytes, line 64, fingerprint {second:016x}, version 2
     0  id: u64 (OrderId)
     8  venue: u32
    12  reserved: [u8; 4]

Request::New = 1, Order: 24 bytes, line 64, fingerprint {third:016x}, version 3
     0  id: u64 (OrderId)
     8  venue: u32
    12  side: u8 (Side)
    13  reserved: [u8; 3]
    16  expiry: u64
    12  Side::Buy = 1
    12  Side::Sell = 2

Request::Cancel = 2, OrderId: 8 bytes, line 64, fingerprint {id:016x}
"
    );
    assert_eq!(Record::new(&[third::Request::DESCRIPTION]).to_string(), expected);
}

#[test]
fn a_record_is_read_however_it_was_saved_or_says_what_is_wrong_with_it() {
    let old =
        Record::new(&[first::Order::DESCRIPTION, first::Request::DESCRIPTION, Bare::DESCRIPTION]);
    let new =
        Record::new(&[Typed::DESCRIPTION, third::Request::DESCRIPTION, third::Order::DESCRIPTION]);
    let text = old.to_string();
    for saved in [
        text.clone(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        format!("\n\n{}", text.replace("  ", "\t").replace('\n', " \n").trim_end()),
    ] {
        old.check(&saved).unwrap();
        new.check_compatible(&saved).unwrap();
        assert!(new.check(&saved).is_err());
    }
    let complaint = |text: &str| new.check_compatible(text).unwrap_err().to_string();
    assert!(complaint(" \n").starts_with("the record is empty"));
    assert!(
        complaint(&format!("<<<<<<< HEAD\n{text}"))
            .starts_with("line 1 of the record is not one that")
    );
    assert!(
        complaint(&text[..text.find("fingerprint").unwrap() + 20])
            .starts_with("line 1 of the record")
    );
    let gone = Record::new(&[u8::DESCRIPTION]).to_string();
    assert_eq!(complaint(&gone), "the record has `u8`, which the code no longer declares");
}

#[test]
fn a_breaking_change_is_named_by_its_field() {
    layout! { struct Order { id: u64, pad: i32, reserved: [u8; 4] } }
    let recorded = Record::new(&[first::Order::DESCRIPTION]).to_string();
    assert_eq!(
        Record::new(&[Order::DESCRIPTION]).check_compatible(&recorded).unwrap_err().to_string(),
        "a breaking change to `Order`: field `pad` is i32 for the code and u32 for the record"
    );
}

#[test]
fn the_first_releases_own_record_is_read() {
    bluebell_layouts::WIRE.check_compatible(include_str!("../wire.txt")).unwrap();
}
