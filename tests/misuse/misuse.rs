//! The misuses that the types forbid.

#[test]
fn misuses_do_not_compile() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
