//! `Mode` as a setting.

use tower_miss_guard::Mode;

#[test]
fn a_mode_is_read_from_its_name_in_any_case() {
    for &mode in Mode::ALL {
        assert_eq!(mode.to_string().parse::<Mode>().unwrap(), mode);
    }
    assert_eq!(" Shadow\n".parse::<Mode>().unwrap(), Mode::Shadow);
    let error = "on".parse::<Mode>().unwrap_err().to_string();
    assert!(error.contains(r#"expected `enforce`, `shadow` or `off`, not "on""#), "{error}");
}

#[cfg(feature = "serde")]
#[test]
fn serde_reads_a_mode_as_it_writes_it_and_as_text_is_read() {
    let written = serde_json::to_string(Mode::ALL).unwrap();
    assert_eq!(written, r#"["enforce","shadow","off"]"#);
    assert_eq!(serde_json::from_str::<Vec<Mode>>(&written).unwrap(), Mode::ALL);
    assert_eq!(serde_json::from_str::<Mode>(r#""OFF""#).unwrap(), Mode::Off);
    let error = serde_json::from_str::<Mode>(r#""on""#).unwrap_err().to_string();
    assert!(error.contains("`enforce`, `shadow` or `off`"), "{error}");
}
