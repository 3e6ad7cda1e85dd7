// What a person has changed in a tool's form, as each control's values by its name.

export function typedIn(form, name) {
  return { [name]: new FormData(form).getAll(name) };
}

export function restoreTyped(form, typed) {
  for (const control of form.elements) {
    if (!Object.hasOwn(typed, control.name)) continue;
    const values = typed[control.name];
    if (control.options) {
      for (const option of control.options) option.selected = values.includes(option.value);
    } else if (["checkbox", "radio"].includes(control.type)) {
      control.checked = values.includes(control.value);
    } else control.value = values[0];
  }
}
