from pi0jax._cli import main

main()
