//! objdump's output, as functions and instructions.

use std::fmt;

/// The objdump options that give the form which `parse` reads.
pub const OPTIONS: [&str; 3] = ["--disassemble", "--demangle", "--no-show-raw-insn"];
/// With this x86_64 reads like aarch64: memory operands are in square brackets.
pub const INTEL_SYNTAX: [&str; 2] = ["-M", "intel"];

#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub code: Vec<Instruction>,
}

#[derive(Debug)]
pub struct Instruction {
    pub address: u64,
    pub mnemonic: String,
    pub operands: String,
}

impl Instruction {
    /// A `nop`, after any number of prefixes, or its two-byte form.
    pub fn is_padding(&self) -> bool {
        self.mnemonic == "nop"
            || self.operands.contains("nop ")
            || (self.mnemonic == "xchg" && self.operands == "ax,ax")
    }

    /// Where a direct branch goes: objdump prints `ADDRESS <SYMBOL+OFFSET>`.
    pub fn target(&self) -> Option<u64> {
        let (before, _) =
            self.operands.split_once(" <").filter(|_| !self.operands.contains('['))?;
        u64::from_str_radix(before.rsplit(' ').next()?, 16).ok()
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:6x}: {:7} {:.100}", self.address, self.mnemonic, self.operands)
    }
}

pub fn parse(listing: &str) -> Vec<Function> {
    let mut functions: Vec<Function> = Vec::new();
    for line in listing.lines() {
        if let Some((_, name)) = line.strip_suffix(">:").and_then(|line| line.split_once(" <")) {
            functions.push(Function { name: name.into(), code: Vec::new() });
        } else if let Some(function) = functions.last_mut() {
            function.code.extend(instruction(line));
        }
    }
    functions
}

fn instruction(line: &str) -> Option<Instruction> {
    let (address, text) = line.split_once(":\t")?;
    let (mnemonic, operands) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    Some(Instruction {
        address: u64::from_str_radix(address.trim(), 16).ok()?,
        mnemonic: mnemonic.into(),
        operands: operands.trim().into(),
    })
}
