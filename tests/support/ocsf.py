"""Validates events against OCSF's own definitions of its classes, objects and profiles."""
import json
import re
from pathlib import Path

PYTHON_TYPES = {"string_t": str, "integer_t": int, "long_t": int, "boolean_t": bool,
                "float_t": float, "json_t": object}


class Schema:
    def __init__(self, root):
        self.root = Path(root)
        dictionary = self._read("dictionary.json")
        self.attributes = dictionary["attributes"]
        self.types = dictionary["types"]["attributes"]
        self.objects = self._by_name("objects/*.json")
        events = self._by_name("events/**/*.json")
        categories = self._read("categories.json")["attributes"]
        self.classes = {}
        for name in events:
            event = self._resolve(events, name)
            if "uid" in events[name] and event.get("category") in categories:
                event["category_uid"] = categories[event["category"]]["uid"]
                self.classes[event["category_uid"] * 1000 + event["uid"]] = event

    def _read(self, path):
        return json.loads((self.root / path).read_text())

    def _by_name(self, pattern):
        return {item["name"]: item for item in map(self._read, self.root.glob(pattern))}

    def _resolve(self, family, name):
        item = family[name]
        parent = self._resolve(family, item["extends"]) if "extends" in item else {}
        attributes = dict(parent.get("attributes", {}))
        own = dict(item.get("attributes", {}))
        for path in own.pop("$include", []):
            self._merge(attributes, self._profile(Path(path).stem))
        self._merge(attributes, own)
        return {**parent, **item, "attributes": attributes}

    def _profile(self, name):
        attributes = self._read(f"profiles/{name}.json")["attributes"]
        return {key: {**value, "profile": name} for key, value in attributes.items()}

    @staticmethod
    def _merge(into, more):
        for name, rule in more.items():
            old = into.get(name, {})
            into[name] = {**old, **rule, "enum": {**old.get("enum", {}), **rule.get("enum", {})}}

    def problems(self, event):
        """Everything that is wrong with one event, as sentences."""
        definition = self.classes.get(event.get("class_uid"))
        if definition is None:
            return [f"no class {event.get('class_uid')}"]
        profiles = event.get("metadata", {}).get("profiles", [])
        attributes = dict(definition["attributes"])
        if "ai_operation" in profiles:
            # OCSF 1.8.0 defines this profile, but does not list it for HTTP Activity.
            self._merge(attributes, self._profile("ai_operation"))
        for name in ("class_uid", "category_uid"):
            attributes[name] = {"requirement": "required"}
        found = list(self._object(event, {**definition, "attributes": attributes}, "", profiles))
        if event.get("category_uid") != definition["category_uid"]:
            found.append("category_uid does not fit the class")
        if event.get("type_uid") != event["class_uid"] * 100 + event.get("activity_id", 0):
            found.append("type_uid does not fit the class and activity")
        return found

    def _object(self, value, definition, path, profiles):
        rules = {name: rule for name, rule in definition["attributes"].items()
                 if rule.get("profile") in (None, *profiles)}
        for name, rule in rules.items():
            if rule.get("requirement") == "required" and name not in value:
                yield f"{path}{name} is required"
        for kind, names in definition.get("constraints", {}).items():
            present = sum(name in value for name in names)
            if present == 0 or (kind == "just_one" and present > 1):
                yield f"{path} needs {kind} of {names}"
        for name, item in value.items():
            if name not in rules:
                yield f"{path}{name} is unknown"
                continue
            rule = {name: self.attributes[name]}
            self._merge(rule, {name: rules[name]})
            if name in ("class_uid", "category_uid"):
                rule[name]["enum"] = {}
            yield from self._attribute(item, rule[name], path + name, profiles)

    def _attribute(self, value, rule, path, profiles):
        if "@deprecated" in rule:
            yield f"{path} is deprecated"
        if isinstance(value, list) != rule.get("is_array", False):
            yield f"{path} must{'' if rule.get('is_array') else ' not'} be a list"
            return
        for item in value if isinstance(value, list) else [value]:
            if rule["enum"] and str(item) not in rule["enum"]:
                yield f"{path} cannot be {item!r}"
            if rule["type"] in self.types:
                yield from self._scalar(item, rule["type"], path)
            elif not isinstance(item, dict):
                yield f"{path} must be an object"
            elif rule["type"] != "object":
                definition = self._resolve(self.objects, rule["type"])
                yield from self._object(item, definition, path + ".", profiles)

    def _scalar(self, value, name, path):
        rule = self.types[name]
        base = rule.get("type", name)
        if base != "json_t" and type(value) is not PYTHON_TYPES[base]:
            yield f"{path} must be {name}"
        elif "regex" in rule and not re.search(rule["regex"], value):
            yield f"{path} is no {name}: {value!r}"
        elif "max_len" in rule and len(value) > rule["max_len"]:
            yield f"{path} is too long"
        elif "range" in rule and not rule["range"][0] <= value <= rule["range"][1]:
            yield f"{path} is out of range"
