package main

func (h host) serve(s settings) (int, error) { return 0, nil }
