//! A config as text, whose keys can be set without disturbing its comments and order.

use std::path::Path;

use toml::{Table, Value};
use toml_edit::{DocumentMut, Item};

use crate::config::{Config, Decision, Fallback, FilterFile, Selector};
use crate::error::{Error, Result};
use crate::text;

pub struct ConfigText(pub DocumentMut);

impl ConfigText {
    /// Says what `config` does, and names `devices` if there are any. `path` is the file that it was loaded from.
    pub fn new(path: Option<&Path>, config: &Config, devices: &[Selector]) -> Result<Self> {
        let text = path.map_or_else(|| Ok(Self::of_flags(config)), |path| text::read_string(path, u32::MAX.into()));
        let mut text = Self(text.ok().and_then(|text| text.replace("\r\n", "\n").parse().ok()).ok_or_else(changed)?);
        if config.tunnels {
            text.set(&["tunnels"], &true.into())?;
        }
        if !devices.is_empty() && devices != config.processor.devices {
            let names: Vec<String> = devices.iter().map(ToString::to_string).collect();
            let value = if let [name] = &names[..] { name.as_str().into() } else { names.into() };
            text.set(&["processor", "device"], &value)?;
        }
        Ok(text)
    }

    /// For the chain of `--filter`, `--keep` or `--expr`.
    fn of_flags(config: &Config) -> String {
        let mut text = String::from(if config.default == Fallback::Drop { "default = \"drop\"\n\n" } else { "" });
        for filter in &config.filters {
            let (path, build) = (|path: &Path| Value::from(path.to_string_lossy().as_ref()), &filter.build);
            let file = match &filter.file {
                FilterFile::Bundled(name) => name.as_str().into(),
                FilterFile::Path(file) | FilterFile::Text(file, _) => path(file),
            };
            let args: Table = filter.args.iter().map(|arg| (arg.name.clone(), arg.value.clone())).collect();
            let defines: Table = build.defines().map(|(name, value)| (name.to_owned(), value.into())).collect();
            let include: Vec<Value> = build.include().iter().map(|folder| path(folder)).collect();
            let keys: [(&str, Option<Value>); 7] = [
                ("use", Some(file)),
                ("args", (!args.is_empty()).then(|| args.into())),
                ("entry", build.entry.clone().map(Value::from)),
                ("defines", (!defines.is_empty()).then(|| defines.into())),
                ("include", (!include.is_empty()).then(|| include.into())),
                ("build_options", Some(build.options()).filter(|words| !words.is_empty()).map(Value::from)),
                ("action", (filter.action.decision == Some(Decision::Forward)).then(|| "forward".into())),
            ];
            text += "[[filters]]\n";
            text.extend(keys.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))));
        }
        text
    }

    /// `path` has bare keys, and numbers for the elements of lists, which must exist.
    pub fn set(&mut self, path: &[impl AsRef<str>], value: &Value) -> Result<()> {
        if path.len() == 2 {
            self.0.entry(path[0].as_ref()).or_insert_with(toml_edit::table);
        }
        let item = path.iter().try_fold(self.0.as_item_mut(), |item, key| match key.as_ref().parse::<usize>() {
            Ok(index) => item.get_mut(index),
            Err(_) => item.get_mut(key.as_ref()),
        });
        let (item, mut value) = item.zip(value.to_string().parse::<toml_edit::Value>().ok()).ok_or_else(changed)?;
        item.as_value().inspect(|old| *value.decor_mut() = old.decor().clone());
        *item = Item::Value(value);
        Ok(())
    }
}

fn changed() -> Error {
    Error::failed("the config changed while it was being read; run tune again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_set_however_its_table_is_written_and_all_else_stays() {
        let processors = [
            "",
            "processor = {}\n",
            "processor = { work_group = 2, wait = 'sleep' }\n",
            "processor.wait = 'sleep'\n",
            "[processor] # kept\n",
            "[ processor ]\n'work_group' = 2 # kept\nwait = '''\nsleep'''\n",
        ];
        let filters = [
            "[[filters]]\nuse = 'a'\n[[filters]]\nuse = 'b' # kept",
            "[[filters]]\n[[filters]]\nargs = { n = 1, m = [\n2] }\n[[filters]]\nargs = {}\n",
            "[[filters]]\n[[filters]]\nargs = { m = 2 }\n",
            "[[filters]]\n[[filters]]\nuse = 'b'\nargs.m = 2\n",
            "[[filters]]\n[[filters]]\n[filters.args]\nm = 2\n[ports.a]\nto = 'b'\n",
            "[[filters]]\n[[filters]]\nuse = 'b'\n[filters.args.key]\nhex = '00'\n",
        ];
        let mixed = processors.iter().flat_map(|first| filters.map(|second| format!("{first}{second}")));
        for before in mixed.chain(["filters = [{}, { use = 'b' }]".to_owned()]) {
            let mut text = ConfigText(before.parse().unwrap());
            text.set(&["processor", "work_group"], &64.into()).unwrap();
            text.set(&["filters", "1", "args", "n"], &7.into()).unwrap();
            text.set(&["tunnels"], &true.into()).unwrap();

            let mut expected: Value = toml::from_str(&before).unwrap();
            let put = |owner: &mut Value, table: &str, key: &str, number: i64| {
                let table = owner.as_table_mut().unwrap().entry(table).or_insert(Table::new().into());
                table.as_table_mut().unwrap().insert(key.into(), number.into());
            };
            put(&mut expected, "processor", "work_group", 64);
            put(&mut expected["filters"][1], "args", "n", 7);
            expected.as_table_mut().unwrap().insert("tunnels".into(), true.into());
            let after = text.0.to_string();
            assert_eq!(toml::from_str(&after), Ok(expected), "{after}");
            assert_eq!(after.matches("# kept").count(), before.matches("# kept").count());
        }
    }
}
