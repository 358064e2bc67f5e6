//! Declarations as data, with the changes that a programmer might make. It shares no code with bluebell.
//!
//! Every field is a whole number of 4-byte words, so none needs padding.

use fastrand::Rng;

/// Each type, and an expression of it in which `N` stands for a number below 200.
const TYPES: [(&str, &str); 5] = [
    ("u32", "N"),
    ("i32", "-N"),
    ("[u16; 2]", "[N, 7]"),
    ("[u32; 17]", "[N; 17]"),
    ("Side", "Side(N)"),
];
const SIDE: usize = 4;
/// Those that take one word.
const SMALL: usize = 3;

#[derive(Clone)]
pub struct Field {
    /// Its first name is `f` and this, and its value follows from it.
    id: u32,
    type_index: usize,
    is_renamed: bool,
    since: u16,
    is_in_reserve: bool,
}

#[derive(Clone)]
pub struct Layout {
    /// Those of the first version, and then those added at the end.
    fields: Vec<Field>,
    /// They lie first, and the words of reserve that are left lie after them.
    carved: Vec<Field>,
    reserve: usize,
    version: u16,
    are_sides_swapped: bool,
}

impl Field {
    fn new(random: &mut Rng, types: usize, since: u16) -> Self {
        let (id, type_index) = (random.u32(..1 << 30), random.usize(..types));
        Self { id, type_index, is_renamed: false, since, is_in_reserve: false }
    }

    fn name(&self) -> String {
        format!("{}{}", if self.is_renamed { "renamed" } else { "f" }, self.id)
    }

    fn value(&self, is_default: bool) -> String {
        TYPES[self.type_index]
            .1
            .replace('N', &(self.id % 97 + if is_default { 100 } else { 1 }).to_string())
    }

    fn declaration(&self) -> String {
        let was = if self.is_renamed { format!("#[was(f{})] ", self.id) } else { String::new() };
        let within = if self.is_in_reserve { ", within = reserved" } else { "" };
        let since = match self.since {
            1 => String::new(),
            since => format!("#[since({since}{within}, default = {})] ", self.value(true)),
        };
        format!("{was}{since}pub {}: {},", self.name(), TYPES[self.type_index].0)
    }
}

impl Layout {
    pub fn new(random: &mut Rng) -> Self {
        let mut fields: Vec<_> =
            (0..random.usize(2..12)).map(|_| Field::new(random, TYPES.len(), 1)).collect();
        fields[0].type_index = SIDE;
        Self {
            fields,
            carved: Vec::new(),
            reserve: random.usize(..4),
            version: 1,
            are_sides_swapped: false,
        }
    }

    /// Makes one release's worth of compatible changes.
    pub fn evolve(&mut self, random: &mut Rng) {
        self.version += random.u16(1..3);
        for _ in 0..random.usize(1..4) {
            match random.u8(..3) {
                0 if self.reserve > 0 => {
                    self.reserve -= 1;
                    self.carved.push(Field {
                        is_in_reserve: true,
                        ..Field::new(random, SMALL, self.version)
                    });
                }
                1 => {
                    let index = random.usize(..self.fields.len());
                    self.fields[index].is_renamed = true;
                }
                _ => self.fields.push(Field::new(random, TYPES.len(), self.version)),
            }
        }
    }

    /// Makes one change after which it cannot talk to `older`, whose descendant it is. It may change that too.
    pub fn break_from(&mut self, older: &mut Self, random: &mut Rng) {
        let first = older.fields.iter().filter(|field| field.since == 1).count();
        let (index, any) = (random.usize(1..first), random.usize(1..older.fields.len()));
        match random.u8(..7) {
            0 => self.fields[any].type_index = usize::from(self.fields[any].type_index != 1),
            1 => self.fields.swap(0, index),
            2 => drop(self.fields.remove(index)),
            3 => self.fields[any].id += 1,
            4 => self.fields.insert(first, Field::new(random, TYPES.len(), 1)),
            5 => self.are_sides_swapped = true,
            _ => {
                // Two branches each add a field under one version's number.
                self.clone_from(older);
                let since = older.version + 1;
                [self, older]
                    .into_iter()
                    .for_each(|it| it.fields.push(Field::new(random, SMALL, since)));
            }
        }
    }

    /// A module with the layout as `Message`.
    pub fn module(&self, name: &str) -> String {
        let [carved, fields] = [&self.carved, &self.fields]
            .map(|it| it.iter().map(Field::declaration).collect::<String>());
        let reserve = if self.reserve > 0 {
            format!("pub reserved: [u8; {}],", 4 * self.reserve)
        } else {
            String::new()
        };
        let sides = if self.are_sides_swapped {
            "Buy = 2, Sell = 1".into()
        } else {
            format!("Buy = 1, Sell = 2, Since{0} = {0}", self.version + 2)
        };
        format!(
            "pub mod {name} {{ bluebell::layout! {{ pub enum Side: u32 {{ {sides} }} pub struct Message {{ {carved}{reserve}{fields} }} }} }}\n"
        )
    }

    /// The value, as an expression in `module`, that it should receive from `sender`.
    pub fn value_from(&self, sender: &Self, module: &str) -> String {
        let is_sent =
            |field: &Field| sender.fields.iter().chain(&sender.carved).any(|it| it.id == field.id);
        let value = |field: &Field| format!("{}: {},", field.name(), field.value(!is_sent(field)));
        let fields: String = self.fields.iter().chain(&self.carved).map(value).collect();
        let reserve = if self.reserve > 0 { "reserved: [0; _]" } else { "" };
        format!("{{ use {module}::*; Message {{ {fields} {reserve} }} }}")
    }
}
