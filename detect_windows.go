package main

import (
	"syscall"
	"unicode/utf16"
	"unsafe"
)

// Windows always loads these two from System32, never from the search path.
var (
	kernel32 = syscall.NewLazyDLL("kernel32.dll")
	ntdll    = syscall.NewLazyDLL("ntdll.dll")

	getOEMCP            = kernel32.NewProc("GetOEMCP")
	multiByteToWideChar = kernel32.NewProc("MultiByteToWideChar")
)

const wslRegistryKey = `Software\Microsoft\Windows\CurrentVersion\Lxss`

func defaultDistribution() (distribution, error) {
	id, err := registryValue(wslRegistryKey, "DefaultDistribution")
	if err != nil {
		return distribution{}, err
	}
	key := wslRegistryKey + `\` + syscall.UTF16ToString(id)
	name, err := registryValue(key, "DistributionName")
	if err != nil {
		return distribution{}, err
	}
	state, err := registryValue(key, "State")
	return distribution{name: syscall.UTF16ToString(name), installed: err == nil && state[0] == 1}, nil
}

// registryValue reads a short string or a number of the current user's.
func registryValue(path, name string) ([]uint16, error) {
	widePath, err := syscall.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	wideName, err := syscall.UTF16PtrFromString(name)
	if err != nil {
		return nil, err
	}
	var key syscall.Handle
	if err := syscall.RegOpenKeyEx(syscall.HKEY_CURRENT_USER, widePath, 0, syscall.KEY_READ, &key); err != nil {
		return nil, err
	}
	defer syscall.RegCloseKey(key)
	value := make([]uint16, syscall.MAX_PATH)
	size := uint32(2 * len(value))
	return value, syscall.RegQueryValueEx(key, wideName, nil, nil, (*byte)(unsafe.Pointer(&value[0])), &size)
}

// systemCodePage returns the OEM code page, which programs write to a pipe.
func systemCodePage() codePage {
	page, _, _ := getOEMCP.Call()
	return func(line []byte) ([]byte, bool) {
		const failOnInvalid = 8 // MB_ERR_INVALID_CHARS
		if len(line) == 0 {
			return nil, false
		}
		wide := make([]uint16, len(line))
		n, _, _ := multiByteToWideChar.Call(page, failOnInvalid,
			uintptr(unsafe.Pointer(&line[0])), uintptr(len(line)), uintptr(unsafe.Pointer(&wide[0])), uintptr(len(wide)))
		return []byte(string(utf16.Decode(wide[:int32(n)]))), int32(n) > 0
	}
}
