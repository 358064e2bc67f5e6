//! The direct path against libmlx5: the same work goes through both, and what each leaves for the
//! device, and makes of the device's answers, must agree.
//!
//! `cargo xtask differential` runs these, with libmlx5 on the stand-in of benches/stand_in.

mod clock;
mod datagrams;
mod device;
mod failures;
mod receives;
mod reference;
mod sends;
mod twins;
mod windows;
mod work;
